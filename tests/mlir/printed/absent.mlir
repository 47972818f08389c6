// `Index` has three elements, and each function reads four.
memref.global constant @Index : memref<3xi32> = dense<[3, 1, 2]>
memref.global constant @Map : memref<4xindex> = dense<[3, 2, 1, 0]>
memref.global @Out : memref<4xf32> = dense<0.0>

func.func @show() {
  %Out = memref.get_global @Out : memref<4xf32>
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : vector<4xf32>
  %all = vector.load %Out[%c0] : memref<4xf32>, vector<4xf32>
  vector.print %all : vector<4xf32>
  vector.store %zeros, %Out[%c0] : memref<4xf32>, vector<4xf32>
  return
}

func.func @main() {
  %Index = memref.get_global @Index : memref<3xi32>
  %Map = memref.get_global @Map : memref<4xindex>
  %Out = memref.get_global @Out : memref<4xf32>
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %one = arith.constant 1.0 : f32
  %zero = arith.constant 0 : i32
  %on = arith.constant dense<true> : vector<4xi1>
  %ones = arith.constant dense<1.0> : vector<4xf32>

  affine.for %i = 0 to 4 {
    %narrow = affine.load %Index[%i] : memref<3xi32>
    %at = arith.index_cast %narrow : i32 to index
    %old = memref.atomic_rmw addf %one, %Out[%at] : (f32, memref<4xf32>) -> f32
  }
  call @show() : () -> () // prints 0, 1, 1, 1

  affine.for %i = 0 to 4 {
    %pair = vector.load %Index[%i] : memref<3xi32>, vector<2xi32>
    %least = vector.reduction <minsi>, %pair : vector<2xi32> into i32
    %at = arith.index_cast %least : i32 to index
    %old = memref.atomic_rmw addf %one, %Out[%at] : (f32, memref<4xf32>) -> f32
  }
  call @show() : () -> () // prints 0, 2, 0, 0

  affine.for %i = 0 to 4 {
    %narrow = memref.load %Index[%i] {tileguard.fill = 0 : i32} : memref<3xi32>
    %at = arith.index_cast %narrow : i32 to index
    memref.store %one, %Out[%at] : memref<4xf32>
  }
  call @show() : () -> () // prints 1, 1, 1, 1

  // Through a branch, a second read and a view.
  affine.for %i = 0 to 4 {
    %is_late = arith.cmpi sgt, %i, %c0 : index
    %at = scf.if %is_late -> index {
      %narrow = memref.load %Index[%i] : memref<3xi32>
      %wide = arith.index_cast %narrow : i32 to index
      scf.yield %wide : index
    } else {
      scf.yield %c3 : index
    }
    %mapped = memref.load %Map[%at] : memref<4xindex>
    %slot = memref.subview %Out[%mapped] [1] [1] : memref<4xf32> to memref<1xf32, strided<[1], offset: ?>>
    memref.store %one, %slot[%c0] : memref<1xf32, strided<[1], offset: ?>>
  }
  call @show() : () -> () // prints 1, 1, 1, 0

  affine.for %i = 0 to 4 {
    %narrow = memref.load %Index[%i] : memref<3xi32>
    %is_inside = arith.cmpi slt, %i, %c3 : index
    %chosen = arith.select %is_inside, %narrow, %zero : i32
    %at = arith.index_cast %chosen : i32 to index
    memref.store %one, %Out[%at] : memref<4xf32>
  }
  call @show() : () -> () // prints 1, 1, 1, 1

  %four = vector.load %Index[%c0] : memref<3xi32>, vector<4xi32>
  %turned = vector.shuffle %four, %four [3, 0, 1, 7] : vector<4xi32>, vector<4xi32>
  vector.scatter %Out[%c0] [%turned], %on, %ones : memref<4xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32>
  call @show() : () -> () // prints 0, 1, 0, 1

  %halves = vector.bitcast %four : vector<4xi32> to vector<8xi16>
  affine.for %i = 0 to 8 step 2 {
    %narrow = vector.extract %halves[%i] : i16 from vector<8xi16>
    %at = arith.index_cast %narrow : i16 to index
    memref.store %one, %Out[%at] : memref<4xf32>
  }
  call @show() : () -> () // prints 0, 1, 1, 1

  %poison = ub.poison : i32
  %padded = vector.transfer_read %Index[%c0], %poison : memref<3xi32>, vector<4xi32>
  vector.scatter %Out[%c0] [%padded], %on, %ones : memref<4xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32>
  call @show() : () -> () // prints 0, 1, 1, 1

  %filled = vector.transfer_read %Index[%c0], %zero : memref<3xi32>, vector<4xi32>
  vector.scatter %Out[%c0] [%filled], %on, %ones : memref<4xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32>
  call @show() : () -> () // prints 1, 1, 1, 1
  return
}

memref.global constant @G : memref<3x4xf32> = dense<[[1., 2., 3., 4.], [5., 6., 7., 8.], [9., 10., 11., 12.]]>

func.func @gather(%A: memref<?x?xf32>, %row: index, %offsets: vector<4xindex>) {
  %c0 = arith.constant 0 : index
  %on = arith.constant dense<true> : vector<4xi1>
  %pad = arith.constant dense<-1.0> : vector<4xf32>
  %v = vector.gather %A[%row, %c0] [%offsets], %on, %pad : memref<?x?xf32>, vector<4xindex>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.print %v : vector<4xf32>
  return
}

func.func @gather_strided(%A: memref<?x?xf32, strided<[?, 1]>>, %row: index, %offsets: vector<4xindex>) {
  %c0 = arith.constant 0 : index
  %on = arith.constant dense<true> : vector<4xi1>
  %pad = arith.constant dense<-1.0> : vector<4xf32>
  %v = vector.gather %A[%row, %c0] [%offsets], %on, %pad : memref<?x?xf32, strided<[?, 1]>>, vector<4xindex>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.print %v : vector<4xf32>
  return
}

func.func @flat(%A: memref<3x4xf32>, %i: index) {
  %at:2 = affine.delinearize_index %i into (3, 4) : index, index
  %v = vector.load %A[%at#0, %at#1] : memref<3x4xf32>, vector<4xf32>
  vector.print %v : vector<4xf32>
  return
}

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c10 = arith.constant 10 : index
  %G = memref.get_global @G : memref<3x4xf32>
  %A = memref.cast %G : memref<3x4xf32> to memref<?x?xf32>
  %offsets = arith.constant dense<[-3, 3, 5, 8]> : vector<4xindex>
  call @gather(%A, %c1, %offsets) : (memref<?x?xf32>, index, vector<4xindex>) -> () // prints 2, 8, 10, -1
  %left = memref.subview %G[0, 0] [3, 3] [1, 1] : memref<3x4xf32> to memref<3x3xf32, strided<[4, 1]>>
  %B = memref.cast %left : memref<3x3xf32, strided<[4, 1]>> to memref<?x?xf32, strided<[?, 1]>>
  call @gather_strided(%B, %c1, %offsets) : (memref<?x?xf32, strided<[?, 1]>>, index, vector<4xindex>) -> () // prints 2, -1, 10, -1
  call @flat(%G, %c2) : (memref<3x4xf32>, index) -> () // prints 3, 4, 5, 6
  call @flat(%G, %c10) : (memref<3x4xf32>, index) -> () // prints 11, 12, 0, 0
  // This never leaves the memref.
  %inside = vector.load %G[%c0, %c2] : memref<3x4xf32>, vector<4xf32>
  vector.print %inside : vector<4xf32> // prints 3, 4, 5, 6
  // This would in the last row, so it stops at the end of each.
  affine.for %row = 1 to 3 {
    %v = vector.load %G[%row, %c2] : memref<3x4xf32>, vector<4xf32>
    vector.print %v : vector<4xf32> // prints 7, 8, 0, 0, 11, 12, 0, 0
  }
  return
}

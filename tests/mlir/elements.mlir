// A comment with `<-` gives the verdicts on its line. All other sites are proved.

func.func @load(%A: memref<?x8xf32>, %i: index) -> f32 {
  %c7 = arith.constant 7 : index
  %x = memref.load %A[%i, %c7] {nontemporal = true, user.note = "kept"} : memref<?x8xf32> // <- unsafe %A
  return %x : f32
}

func.func @store(%A: memref<?xf32>, %n: index, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    memref.store %x, %A[%i] : memref<?xf32> // <- unsafe %A
  }
  return
}

func.func @histogram(%bins: memref<200xi32>, %keys: memref<4xi8>) -> i32 {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1 : i32
  %key = memref.load %keys[%c0] : memref<4xi8>
  %bin = arith.index_castui %key : i8 to index
  %old = memref.atomic_rmw addi %one, %bins[%bin] : (i32, memref<200xi32>) -> i32 // <- unknown %bins
  return %old : i32
}

func.func @generic_atomic(%A: memref<4xf32>, %i: index) -> f32 {
  %old = memref.generic_atomic_rmw %A[%i] : memref<4xf32> { // <- unsafe %A
  ^bb0(%x: f32):
    %y = arith.addf %x, %x : f32
    memref.atomic_yield %y : f32
  }
  return %old : f32
}

func.func @fills(%A: memref<4xf32> {tileguard.fill = 0xFF800000 : f32}, %i: index) -> (f32, f32) {
  %x = memref.load %A[%i] : memref<4xf32> // <- unsafe %A
  %y = memref.load %A[%i] {tileguard.fill = 1.0 : f32} : memref<4xf32> // <- unsafe %A
  return %x, %y : f32, f32
}

func.func @stencil(%A: memref<16x16xf32>, %B: memref<15x4xf32>) {
  affine.for %i = 0 to 16 {
    affine.for %j = 0 to 16 {
      %x = affine.load %A[%i, %j - 1] : memref<16x16xf32> // <- unsafe %A
      affine.store %x, %B[%i, %j mod 4] : memref<15x4xf32> // <- unsafe %B
    }
  }
  return
}

func.func @copy(%A: memref<?x?xf32>, %B: memref<4x8xf32>, %i: index) {
  %tile = memref.subview %A[%i, 0] [4, 8] [1, 1] : memref<?x?xf32> to memref<4x8xf32, strided<[?, 1], offset: ?>>
  memref.copy %tile, %B : memref<4x8xf32, strided<[?, 1], offset: ?>> to memref<4x8xf32> // <- unsafe %tile
  return
}

func.func @copy_of_other_sizes(%A: memref<?xf32>, %B: memref<?xf32>) {
  memref.copy %A, %B : memref<?xf32> to memref<?xf32> // <- unsafe %B, unsafe %A
  return
}

// Every site here is proved, each by another kind of fact.

func.func @tiles(%A: memref<?xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %n = memref.dim %A, %c0 : memref<?xf32>
  scf.for %i = %c0 to %n step %c32 {
    %size = affine.min affine_map<(i)[n] -> (32, n - i)>(%i)[%n]
    %tile = memref.subview %A[%i] [%size] [1] : memref<?xf32> to memref<?xf32, strided<[1], offset: ?>>
    scf.parallel (%j) = (%c0) to (%size) step (%c1) {
      memref.store %x, %tile[%j] : memref<?xf32, strided<[1], offset: ?>>
    }
    func.call @unsigned_test(%tile, %i, %x) : (memref<?xf32, strided<[1], offset: ?>>, index, f32) -> ()
  }
  return
}

func.func @unsigned_test(%A: memref<?xf32, strided<[1], offset: ?>>, %i: index, %x: f32) {
  %c0 = index.constant 0
  %n = memref.dim %A, %c0 : memref<?xf32, strided<[1], offset: ?>>
  %inside = index.cmp ult(%i, %n)
  scf.if %inside {
    memref.store %x, %A[%i] : memref<?xf32, strided<[1], offset: ?>>
  }
  return
}

func.func @asserted(%A: memref<?xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c5 = arith.constant 5 : index
  %n = memref.dim %A, %c0 : memref<?xf32>
  %enough = arith.cmpi sgt, %n, %c5 : index
  cf.assert %enough, "too short"
  memref.store %x, %A[%c5] : memref<?xf32>
  return
}

func.func @early_return(%A: memref<100xf32>, %i: i32, %x: f32) {
  %c100 = arith.constant 100 : i32
  %outside = arith.cmpi uge, %i, %c100 : i32
  cf.cond_br %outside, ^end, ^store(%i : i32)
^store(%j: i32):
  %at = arith.index_cast %j : i32 to index
  memref.store %x, %A[%at] : memref<100xf32>
  cf.br ^end
^end:
  return
}

func.func @narrow_and_unsigned(%A: memref<256xf32>, %byte: i8, %any: index, %x: f32) {
  %c7 = arith.constant 7 : index
  %c56 = arith.constant 56 : index
  %a = arith.index_castui %byte : i8 to index
  %b = arith.remui %any, %c7 : index
  %c = arith.shrui %any, %c56 : index
  %d = arith.minui %any, %c56 : index
  memref.store %x, %A[%a] : memref<256xf32>
  memref.store %x, %A[%b] : memref<256xf32>
  memref.store %x, %A[%c] : memref<256xf32>
  memref.store %x, %A[%d] : memref<256xf32>
  return
}

func.func @carried(%A: memref<300xf32>, %x: f32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %c100 = arith.constant 100 : i32
  %end = scf.for %i = %c0 to %c100 step %c1 iter_args(%at = %c0) -> i32 : i32 {
    %index = arith.index_cast %at : i32 to index
    memref.store %x, %A[%index] : memref<300xf32>
    %next = arith.addi %at, %c3 : i32
    scf.yield %next : i32
  }
  return
}

func.func @while(%A: memref<?xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %n = memref.dim %A, %c0 : memref<?xf32>
  %end = scf.while (%i = %c0) : (index) -> index {
    %more = arith.cmpi slt, %i, %n : index
    scf.condition(%more) %i : index
  } do {
  ^bb0(%i: index):
    memref.store %x, %A[%i] : memref<?xf32>
    %next = arith.addi %i, %c2 : index
    scf.yield %next : index
  }
  return
}

func.func @affine(%A: memref<10x7xf32>, %x: f32) {
  affine.parallel (%i) = (0) to (70) {
    affine.store %x, %A[%i floordiv 7, %i mod 7] : memref<10x7xf32>
    affine.if affine_set<(i) : (i - 3 >= 0, 12 - i >= 0)>(%i) {
      affine.store %x, %A[%i - 3, 0] : memref<10x7xf32>
    }
  }
  scf.forall (%i) in (70) {
    %row, %column = affine.delinearize_index %i into (10, 7) : index, index
    memref.store %x, %A[%row, %column] : memref<10x7xf32>
  }
  return
}

func.func @launched(%A: memref<?x128xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  %rows = memref.dim %A, %c0 : memref<?x128xf32>
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %rows, %gy = %c1, %gz = %c1) threads(%tx, %ty, %tz) in (%sx = %c128, %sy = %c1, %sz = %c1) {
    %t = gpu.thread_id x
    memref.store %x, %A[%bx, %t] : memref<?x128xf32>
    gpu.terminator
  }
  return
}

func.func @lanes_of_indices(%A: memref<4x8xf32>, %pad: vector<8xf32>) -> vector<8xf32> {
  %c0 = arith.constant 0 : index
  %steps = vector.step : vector<8xindex>
  %five = arith.constant dense<5> : vector<8xindex>
  %at = arith.muli %steps, %five : vector<8xindex>
  %on = vector.constant_mask [7] : vector<8xi1>
  %v = vector.gather %A[%c0, %c0] [%at], %on, %pad : memref<4x8xf32>, vector<8xindex>, vector<8xi1>, vector<8xf32> into vector<8xf32>
  return %v : vector<8xf32>
}

gpu.module @kernels {
  gpu.func @known_sizes(%A: memref<4096xf16> {llvm.align = 16 : i64}) workgroup(%S: memref<1024xf16, #gpu.address_space<workgroup>> {llvm.align = 16 : i64}) kernel
      attributes {known_block_size = array<i32: 128, 1, 1>, known_grid_size = array<i32: 4, 1, 1>} {
    %c8 = arith.constant 8 : index
    %t = gpu.thread_id x
    %g = gpu.global_id x
    %to = arith.muli %t, %c8 : index
    %from = arith.muli %g, %c8 : index
    %token = nvgpu.device_async_copy %A[%from], %S[%to], 8 : memref<4096xf16> to memref<1024xf16, #gpu.address_space<workgroup>>
    gpu.return
  }
}

func.func @negative_stride(%A: memref<8xf32, strided<[-1],offset:7>>) -> f32 {
  %c = arith.constant 3 : index
  %E = memref.reinterpret_cast %A to offset: [7], sizes: [8], strides: [-1] : memref<8xf32, strided<[-1],offset:7>> to memref<8xf32, strided<[-1],offset:7>>
  %x = memref.load %E[%c] : memref<8xf32, strided<[-1],offset:7>>
  return %x : f32
}

func.func @flat_position(%A: memref<?x?xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = memref.dim %A, %c0 : memref<?x?xf32>
  %m = memref.dim %A, %c1 : memref<?x?xf32>
  %B = memref.alloc(%n,%m) : memref<?x?xf32>
  memref.copy %A, %B : memref<?x?xf32> to memref<?x?xf32>
  %C = memref.collapse_shape %A [[0,1]] : memref<?x?xf32> into memref<?xf32>
  scf.forall (%i,%j) in (%n,%m) {
    %k = affine.linearize_index [%i,%j] by (%n,%m) : index
    memref.store %x, %C[%k] : memref<?xf32>
  }
  return
}

func.func @cases(%A: memref<8xf32>, %x: f32, %narrow: i32) {
  %k = arith.index_cast %narrow : i32 to index
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %i = scf.index_switch %k -> index case 2 { memref.store %x, %A[%k] : memref<8xf32>
   scf.yield %c0 : index } default { scf.yield %c1 : index }
  memref.store %x, %A[%i] : memref<8xf32>
  %j = scf.execute_region -> index { scf.yield %c1 : index }
  memref.store %x, %A[%j] : memref<8xf32>
  return
}

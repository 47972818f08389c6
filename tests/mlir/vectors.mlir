func.func @load_and_store(%A: memref<?xf32>, %B: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %n = memref.dim %A, %c0 : memref<?xf32>
  scf.for %i = %c0 to %n step %c4 {
    %v = vector.load %A[%i] : memref<?xf32>, vector<4xf32> // <- unsafe %A
    vector.store %v, %B[%i] : memref<?xf32>, vector<4xf32> // <- unsafe %B
  }
  return
}

func.func @all_lanes_or_none(%A: memref<12xf32>) -> vector<4xf32> {
  %c4 = arith.constant 4 : index
  %t = gpu.thread_id x
  %i = arith.muli %t, %c4 : index
  %v = vector.load %A[%i] : memref<12xf32>, vector<4xf32> // <- unsafe %A
  return %v : vector<4xf32>
}

func.func @two_axes(%A: memref<5x6xf32>) {
  affine.for %i = 0 to 5 step 2 {
    affine.for %j = 0 to 6 step 4 {
      %v = vector.load %A[%i, %j] : memref<5x6xf32>, vector<2x4xf32> // <- unsafe %A
      affine.vector_store %v, %A[%i, %j] : memref<5x6xf32>, vector<2x4xf32> // <- unsafe %A
    }
  }
  return
}

func.func @masked(%A: memref<?xf32>, %n: index, %pad: vector<4xf32>) {
  %c0 = arith.constant 0 : index
  %size = memref.dim %A, %c0 : memref<?xf32>
  %right = vector.create_mask %size : vector<4xi1>
  %wrong = vector.create_mask %n : vector<4xi1>
  %x = vector.maskedload %A[%c0], %right, %pad : memref<?xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  %y = vector.maskedload %A[%c0], %wrong, %x : memref<?xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32> // <- unsafe %A
  vector.maskedstore %A[%c0], %wrong, %y : memref<?xf32>, vector<4xi1>, vector<4xf32> // <- unsafe %A
  return
}

func.func @gather_and_scatter(%A: memref<?x9xf32>, %row: index, %at: vector<4xi32>, %on: vector<4xi1>, %pad: vector<4xf32>) {
  %c1 = arith.constant 1 : index
  %v = vector.gather %A[%row, %c1] [%at], %on, %pad : memref<?x9xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> into vector<4xf32> // <- unknown %A
  vector.scatter %A[%row, %c1] [%at], %on, %v : memref<?x9xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> // <- unknown %A
  return
}

func.func @in_bounds_is_set_where_proved(%A: memref<8x6xf32>, %pad: f32) -> vector<4x8xf32> {
  %c0 = arith.constant 0 : index
  %v = vector.transfer_read %A[%c0, %c0], %pad : memref<8x6xf32>, vector<4x8xf32>
  return %v : vector<4x8xf32>
}

func.func @in_bounds_is_not_trusted(%A: memref<?xf32>, %pad: f32) {
  %c0 = arith.constant 0 : index
  %v = vector.transfer_read %A[%c0], %pad {in_bounds = [true]} : memref<?xf32>, vector<4xf32> // <- unsafe %A
  vector.transfer_write %v, %A[%c0] {in_bounds = [true]} : vector<4xf32>, memref<?xf32> // <- unsafe %A
  return
}

func.func @transfer_at_any_index(%A: memref<?x?x?xf32>, %i: index, %j: index, %pad: f32) -> vector<2x3x4xf32> {
  %c0 = arith.constant 0 : index
  %v = vector.transfer_read %A[%c0, %i, %j], %pad {permutation_map = affine_map<(a, b, c) -> (c, 0, a)>} : memref<?x?x?xf32>, vector<2x3x4xf32> // <- unsafe %A
  return %v : vector<2x3x4xf32>
}

func.func @under_vector_mask(%A: memref<?xf32>, %i: index, %n: index, %pad: f32) {
  %on = vector.create_mask %n : vector<4xi1>
  %v = vector.mask %on { vector.transfer_read %A[%i], %pad {in_bounds = [true]} : memref<?xf32>, vector<4xf32> } : vector<4xi1> -> vector<4xf32> // <- unsafe %A
  vector.mask %on { vector.transfer_write %v, %A[%i] : vector<4xf32>, memref<?xf32> } : vector<4xi1> // <- unsafe %A
  return
}

func.func @poison_is_no_fill(%A: memref<?xf32>) -> vector<4xf32> {
  %c0 = arith.constant 0 : index
  %poison = ub.poison : f32
  %v = vector.transfer_read %A[%c0], %poison {in_bounds = [true]} : memref<?xf32>, vector<4xf32> // <- unsafe %A
  return %v : vector<4xf32>
}

memref.global "private" @s : memref<0xf32, 3>
func.func @shared_memory_has_no_clamp(%p: f32) -> vector<4xf32> {
  %c0 = arith.constant 0 : index
  %s = memref.get_global @s : memref<0xf32, 3>
  %v = vector.transfer_read %s[%c0], %p {in_bounds = [true]} : memref<0xf32, 3>, vector<4xf32> // <- unsafe %s
  return %v : vector<4xf32>
}

func.func @permuted_mask(%A: memref<4x3x3xf32>, %i: index) -> vector<2x3xf32> {
  %p = arith.constant -1.0 : f32
  %z = arith.constant 0 : index
  %r = vector.transfer_read %A[%i,%z,%z], %p {permutation_map=affine_map<(d0,d1,d2)->(d2,d0)>} : memref<4x3x3xf32>, vector<2x3xf32> // <- unsafe %A
  return %r : vector<2x3xf32>
}

func.func @value_is_no_index(%A: memref<?x?x?xindex>, %i: index, %m: vector<3x2x4xi1>) {
  %c0 = arith.constant 0 : index
  %s = vector.step : vector<4xindex>
  %b = vector.broadcast %i : index to vector<4xindex>
  %a = arith.addi %b, %s : vector<4xindex>
  %v = vector.broadcast %a : vector<4xindex> to vector<2x3x4xindex>
  vector.transfer_write %v, %A[%c0, %c0, %i], %m {permutation_map = affine_map<(a,b,c)->(b,a,c)>} : vector<2x3x4xindex>, memref<?x?x?xindex> // <- unknown %A
  return
}

func.func @equal_clamps(%A: memref<1x1x8xf32>, %p: f32) -> vector<1x1x8xf32> {
  %c0 = arith.constant 0 : index
  %v = vector.transfer_read %A[%c0, %c0, %c0], %p : memref<1x1x8xf32>, vector<1x1x8xf32>
  return %v : vector<1x1x8xf32>
}

// Each of these looks safe to a prover that forgets a width, a sign or a path.

func.func @product_wraps(%A: memref<1000xf32>, %i: i32, %x: f32) {
  %c0 = arith.constant 0 : i32
  %c4 = arith.constant 4 : i32
  %c1000 = arith.constant 1000 : i32
  %at = arith.muli %i, %c4 : i32
  %positive = arith.cmpi sge, %i, %c0 : i32
  %below = arith.cmpi slt, %at, %c1000 : i32
  %both = arith.andi %positive, %below : i1
  scf.if %both {
    %index = arith.index_cast %at : i32 to index
    memref.store %x, %A[%index] : memref<1000xf32> // <- unsafe %A
  }
  return
}

func.func @signs(%A: memref<256xf32>, %byte: i8, %flag: i1, %any: index, %x: f32) {
  %c7 = arith.constant 7 : index
  %a = arith.index_cast %byte : i8 to index
  %b = arith.remsi %any, %c7 : index
  %c = arith.index_cast %flag : i1 to index
  memref.store %x, %A[%a] : memref<256xf32> // <- unsafe %A
  memref.store %x, %A[%b] : memref<256xf32> // <- unsafe %A
  memref.store %x, %A[%c] : memref<256xf32> // <- unsafe %A
  return
}

func.func @paths_meet(%A: memref<8xf32>, %i: index, %x: f32) {
  %c8 = arith.constant 8 : index
  %inside = arith.cmpi ult, %i, %c8 : index
  cf.cond_br %inside, ^store, ^other
^other:
  cf.br ^store
^store:
  memref.store %x, %A[%i] : memref<8xf32> // <- unknown %A
  return
}

func.func @assertion_may_not_run(%A: memref<8xf32>, %i: index, %n: index, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %inside = arith.cmpi ult, %i, %c8 : index
  scf.for %k = %c0 to %n step %c1 {
    cf.assert %inside, "outside"
  }
  memref.store %x, %A[%i] : memref<8xf32> // <- unsafe %A
  return
}

func.func @padding_counts_in_32_bits(%A: memref<?xf32>, %near: i16, %far: i32, %pad: f32) {
  %i = arith.index_castui %near : i16 to index
  %j = arith.index_castui %far : i32 to index
  %v = vector.transfer_read %A[%i], %pad : memref<?xf32>, vector<4xf32>
  vector.transfer_write %v, %A[%j] : vector<4xf32>, memref<?xf32> // <- unknown %A
  return
}

func.func @mask_counts_in_32_bits(%A: memref<8xf32>, %j: i64, %p: vector<4xf32>) -> vector<4xf32> {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %k = arith.index_cast %j : i64 to index
  %i = arith.maxsi %k, %c0 : index
  %n = arith.subi %c8, %i : index
  %m = vector.create_mask %n : vector<4xi1>
  %v = vector.maskedload %A[%i], %m, %p : memref<8xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32> // <- unsafe %A
  return %v : vector<4xf32>
}

func.func @divisors(%A: memref<128xi8>, %t: i8, %g: i8, %x: i8) {
  %c127 = arith.constant 127 : i8
  %low = arith.andi %t, %c127 : i8
  %q = arith.divui %low, %g : i8
  // The compiler drops this mask, since it takes the quotient to be small.
  %masked = arith.andi %q, %c127 : i8
  %i = arith.index_castui %masked : i8 to index
  memref.store %x, %A[%i] : memref<128xi8> // <- unknown %A
  // A quotient that is only stored needs nothing.
  %value = arith.divsi %x, %g : i8
  %j = arith.index_castui %low : i8 to index
  memref.store %value, %A[%j] : memref<128xi8>
  return
}

func.func @remainder_through_memory(%A: memref<256xi8>, %a: i32, %b: i32, %x: i8) {
  %slot = memref.alloca() : memref<i32>
  %rest = arith.remui %a, %b : i32
  memref.store %rest, %slot[] : memref<i32>
  %loaded = memref.load %slot[] : memref<i32>
  %mask = arith.constant 255 : i32
  %low = arith.andi %loaded, %mask : i32
  %at = arith.index_cast %low : i32 to index
  memref.store %x, %A[%at] : memref<256xi8> // <- unknown %A
  return
}

func.func @float_does_not_fit(%A: memref<256xf32>, %x: f32) {
  %byte = arith.fptoui %x : f32 to i8
  %at = arith.index_castui %byte : i8 to index
  memref.store %x, %A[%at] : memref<256xf32> // <- unknown %A
  return
}

func.func @divisor_is_tested(%A: memref<?xf32>, %t: index, %x: f32) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %A, %c0 : memref<?xf32>
  %some = arith.cmpi sgt, %n, %c0 : index
  scf.if %some {
    %i = arith.remui %t, %n : index
    memref.store %x, %A[%i] : memref<?xf32>
  }
  return
}

func.func @shift(%A: memref<256xf32>, %t: i8, %by: i32, %x: f32) {
  %wide = arith.extui %t : i8 to i32
  %less = arith.shrui %wide, %by : i32
  %i = arith.index_cast %less : i32 to index
  memref.store %x, %A[%i] : memref<256xf32> // <- unknown %A
  return
}

func.func @affine_divisor(%A: memref<8xf32>, %short: i2, %x: f32) {
  %n = arith.index_castui %short : i2 to index
  affine.for %i = 0 to 8 {
    affine.store %x, %A[%i floordiv symbol(%n)] : memref<8xf32> // <- unknown %A
  }
  return
}

func.func @loop_goes_down_or_wraps(%A: memref<128xf32>, %step: index, %end: i8, %x: f32) {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  scf.for %i = %c0 to %c8 step %step {
    memref.store %x, %A[%i] : memref<128xf32> // <- unknown %A
  }
  %zero = arith.constant 0 : i8
  %ten = arith.constant 10 : i8
  scf.for %k = %zero to %end step %ten : i8 {
    %i = arith.index_cast %k : i8 to index
    memref.store %x, %A[%i] : memref<128xf32> // <- unknown %A
  }
  return
}

func.func @switch_is_cut_to_32_bits(%A: memref<4xf32>, %i: index, %short: i16, %x: f32) {
  scf.index_switch %i
  case 3 {
    memref.store %x, %A[%i] : memref<4xf32> // <- unsafe %A
    scf.yield
  }
  default {
  }
  %j = arith.index_cast %short : i16 to index
  scf.index_switch %j
  case 3 {
    memref.store %x, %A[%j] : memref<4xf32>
    scf.yield
  }
  default {
  }
  return
}

func.func @misaligned(%bytes: memref<64xi8> {llvm.align = 4 : i64}, %x: f32) -> (f32, f64) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %even = memref.view %bytes[%c4][] : memref<64xi8> to memref<4xf32>
  %odd = memref.view %bytes[%c2][] : memref<64xi8> to memref<4xf32>
  %wide = memref.view %bytes[%c0][] : memref<64xi8> to memref<4xf64>
  memref.store %x, %even[%c0] : memref<4xf32>
  %y = affine.load %odd[1] : memref<4xf32> // <- unsafe %odd
  %z = memref.load %wide[%c0] : memref<4xf64> // <- unsafe %wide
  %old = memref.atomic_rmw addf %z, %wide[%c0] : (f64, memref<4xf64>) -> f64 // <- unsafe %wide
  return %y, %old : f32, f64
}

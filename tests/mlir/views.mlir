func.func @past_the_parent(%A: memref<10x10xf32>, %at: index) -> f32 {
  %c3 = arith.constant 3 : index
  %row = memref.subview %A[2, %at] [1, 4] [1, 2] : memref<10x10xf32> to memref<4xf32, strided<[2], offset: ?>>
  %x = memref.load %row[%c3] : memref<4xf32, strided<[2], offset: ?>> // <- unsafe %row
  return %x : f32
}

func.func @bytes(%bytes: memref<?xi8>) -> f32 {
  %c3 = arith.constant 3 : index
  %c16 = arith.constant 16 : index
  %floats = memref.view %bytes[%c16][] : memref<?xi8> to memref<4x4xf32>
  %x = memref.load %floats[%c3, %c3] : memref<4x4xf32> // <- unsafe %floats
  return %x : f32
}

func.func @cast_is_not_trusted(%A: memref<?x?xf32>) -> f32 {
  %c3 = arith.constant 3 : index
  %fixed = memref.cast %A : memref<?x?xf32> to memref<4x4xf32>
  %x = memref.load %fixed[%c3, %c3] : memref<4x4xf32> // <- unsafe %fixed
  return %x : f32
}

func.func @cast_keeps_the_size(%A: memref<4xf32>) -> (f32, f32) {
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %any = memref.cast %A : memref<4xf32> to memref<?xf32, strided<[?], offset: ?>>
  %x = memref.load %any[%c3] : memref<?xf32, strided<[?], offset: ?>>
  %y = memref.load %any[%c4] : memref<?xf32, strided<[?], offset: ?>> // <- unsafe %any
  return %x, %y : f32, f32
}

func.func @reinterpreted(%A: memref<?x?xf32, strided<[?, 1], offset: ?>>, %stride: index) -> f32 {
  %c1 = arith.constant 1 : index
  %base, %offset, %sizes:2, %strides:2 = memref.extract_strided_metadata %A : memref<?x?xf32, strided<[?, 1], offset: ?>> -> memref<f32>, index, index, index, index, index
  %other = memref.reinterpret_cast %base to offset: [%offset], sizes: [2, 2], strides: [%stride, 1] : memref<f32> to memref<2x2xf32, strided<[?, 1], offset: ?>>
  %x = memref.load %other[%c1, %c1] : memref<2x2xf32, strided<[?, 1], offset: ?>> // <- unsafe %other
  return %x : f32
}

func.func @reshaped(%A: memref<?x6xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %flat = memref.collapse_shape %A [[0, 1]] : memref<?x6xf32> into memref<?xf32>
  %size = memref.dim %flat, %c0 : memref<?xf32>
  %pairs = memref.expand_shape %flat [[0, 1]] output_shape [%n, 2] : memref<?xf32> into memref<?x2xf32>
  %turned = memref.transpose %pairs (i, j) -> (j, i) : memref<?x2xf32> to memref<2x?xf32, strided<[1, 2]>>
  scf.for %i = %c0 to %size step %c1 {
    %x = memref.load %flat[%i] : memref<?xf32>
    memref.store %x, %turned[%c1, %i] : memref<2x?xf32, strided<[1, 2]>> // <- unsafe %turned
  }
  return
}

func.func @collapse_is_not_contiguous(%A: memref<4x8xf32>) -> f32 {
  %c31 = arith.constant 31 : index
  %t = memref.transpose %A (i, j) -> (j, i) : memref<4x8xf32> to memref<8x4xf32, strided<[1, 8]>>
  %d = memref.cast %t : memref<8x4xf32, strided<[1, 8]>> to memref<8x4xf32, strided<[?, ?]>>
  %c = memref.collapse_shape %d [[0, 1]] : memref<8x4xf32, strided<[?, ?]>> into memref<32xf32, strided<[?]>>
  %x = memref.load %c[%c31] : memref<32xf32, strided<[?]>> // <- unknown %c
  return %x : f32
}

func.func @size_is_negative(%A: memref<8xf32>, %B: memref<8xf32>, %n: index) {
  %c8 = arith.constant 8 : index
  %m = arith.minsi %n, %c8 : index
  %a = memref.subview %A[0][%m][1] : memref<8xf32> to memref<?xf32, strided<[1]>>
  %b = memref.subview %B[0][%m][1] : memref<8xf32> to memref<?xf32, strided<[1]>>
  memref.copy %a, %b : memref<?xf32, strided<[1]>> to memref<?xf32, strided<[1]>> // <- unsafe %b, unsafe %a
  return
}

func.func @type_belies_the_strides(%A: memref<?x?xf32>, %n: index, %m: index, %i: index) -> f32 {
  %r = memref.subview %A[0,0][%n,%m][1,1] : memref<?x?xf32> to memref<?x?xf32>
  %c = memref.collapse_shape %r [[0, 1]] : memref<?x?xf32> into memref<?xf32>
  %x = memref.load %c[%i] : memref<?xf32> // <- unsafe %c
  return %x : f32
}

func.func @through_no_rank(%A: memref<4xf32>) -> f32 {
  %c = arith.constant 99 : index
  %u = memref.cast %A : memref<4xf32> to memref<*xf32>
  %r = memref.cast %u : memref<*xf32> to memref<100xf32>
  %x = memref.load %r[%c] : memref<100xf32> // <- unsafe %r
  return %x : f32
}

func.func @bit_is_no_index(%A: memref<?xi1, strided<[?]>>, %i: index) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %A, %c0 : memref<?xi1, strided<[?]>>
  %b = arith.cmpi sgt, %n, %c0 : index
  %r = memref.reinterpret_cast %A to offset: [0], sizes: [4], strides: [1] : memref<?xi1, strided<[?]>> to memref<4xi1>
  memref.store %b, %r[%i] : memref<4xi1> // <- unsafe %r
  return
}

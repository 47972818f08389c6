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

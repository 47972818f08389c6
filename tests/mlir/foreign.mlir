func.func private @external(memref<4xf32>)

func.func @unknown_operations(%A: memref<4xf32>, %p: !llvm.ptr, %x: f32) {
  %i = "my.index"() {why = "kept"} : () -> index loc("kernel.py":3:4)
  "my.region"() ({
    memref.store %x, %A[%i] : memref<4xf32> loc("kernel.py":5:8) // <- unknown %A
    "my.end"() : () -> ()
  }) : () -> () loc(#named)
  "my.touch"(%A) : (memref<4xf32>) -> () loc("kernel.py":6:4) // <- unknown %A
  linalg.fill ins(%x : f32) outs(%A : memref<4xf32>) // <- unknown %A
  llvm.store %x, %p : f32, !llvm.ptr // <- unknown %p
  func.call @external(%A) : (memref<4xf32>) -> () // <- unknown %A
  return
}

func.func @view_is_handed_on(%A: memref<?xf32>) -> memref<4xf32, strided<[1]>> {
  %first = memref.subview %A[0] [4] [1] : memref<?xf32> to memref<4xf32, strided<[1]>>
  return %first : memref<4xf32, strided<[1]>> // <- unknown %first
}
#named = loc("loop"("kernel.py":4:4))

func.func @no_known_meaning(%A: memref<8xf32, strided<[-1], offset: 7>>, %address: i64, %on: vector<4xi1>, %pad: vector<4xf32>) {
  %c0 = arith.constant 0 : index
  %v = vector.maskedload %A[%c0], %on, %pad : memref<8xf32, strided<[-1], offset: 7>>, vector<4xi1>, vector<4xf32> into vector<4xf32> // <- unknown %A
  "my.store"(%address, %v) : (i64, vector<4xf32>) -> () // <- unknown
  return
}

module @graph {
  %A = memref.alloc() : memref<4xf32>
  %x = memref.load %A[%later] : memref<4xf32> // <- unknown %A
  %later = "my.index"() : () -> index
}

func.func @tensors(%T: tensor<?xf32>, %i: index) -> (tensor<?xf32>, index) {
  %n = tensor.dim %T, %i : tensor<?xf32>
  %x = tensor.extract %T[%i] : tensor<?xf32> // <- unknown %T
  %U = tensor.insert %x into %T[%n] : tensor<?xf32> // <- unknown %T
  return %U, %n : tensor<?xf32>, index
}

func.func @base_buffer(%base: memref<f32>, %i: index, %x: f32) {
  %own = memref.reinterpret_cast %base to offset: [0], sizes: [], strides: [] : memref<f32> to memref<f32>
  memref.store %x, %own[] : memref<f32>
  %far = memref.reinterpret_cast %base to offset: [8], sizes: [4], strides: [1] : memref<f32> to memref<4xf32, strided<[1], offset: 8>>
  memref.store %x, %far[%i] : memref<4xf32, strided<[1], offset: 8>> // <- unknown %far
  return
}

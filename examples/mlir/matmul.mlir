// C += A * B, for sizes that are known only at run time. `mlir-opt --transform-interpreter` tiles and vectorizes it.
func.func @matmul(%A: memref<?x?xf32, strided<[?, 1], offset: ?>>, %B: memref<?x?xf32, strided<[?, 1], offset: ?>>, %C: memref<?x?xf32, strided<[?, 1], offset: ?>>) {
  linalg.matmul ins(%A, %B : memref<?x?xf32, strided<[?, 1], offset: ?>>, memref<?x?xf32, strided<[?, 1], offset: ?>>) outs(%C : memref<?x?xf32, strided<[?, 1], offset: ?>>)
  return
}

// The same for fixed sizes that no tile divides.
func.func @matmul_ragged(%A: memref<13x7xf32, strided<[?, 1], offset: ?>>, %B: memref<7x19xf32, strided<[?, 1], offset: ?>>, %C: memref<13x19xf32, strided<[?, 1], offset: ?>>) {
  linalg.matmul ins(%A, %B : memref<13x7xf32, strided<[?, 1], offset: ?>>, memref<7x19xf32, strided<[?, 1], offset: ?>>) outs(%C : memref<13x19xf32, strided<[?, 1], offset: ?>>)
  return
}

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %all = transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
    %tiled, %loops:3 = transform.structured.tile_using_for %all tile_sizes [4, 8, 4] : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op)
    transform.structured.vectorize %tiled vector_sizes [4, 8, 4] : !transform.any_op
    transform.yield
  }
}

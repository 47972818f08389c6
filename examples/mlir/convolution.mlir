!any = memref<?x?x?xf32, strided<[?, ?, 1], offset: ?>>
!weights = memref<?x?xf32, strided<[?, 1], offset: ?>>

// A depthwise convolution, for sizes that are known only at run time. `mlir-opt --transform-interpreter` tiles and
// vectorizes it.
func.func @convolution(%signal: !any, %filter: !weights, %out: !any) {
  linalg.depthwise_conv_1d_nwc_wc ins(%signal, %filter : !any, !weights) outs(%out : !any)
  return
}

!signal = memref<2x13x19xf32, strided<[?, ?, 1], offset: ?>>
!filter = memref<3x19xf32, strided<[?, 1], offset: ?>>
!out = memref<2x11x19xf32, strided<[?, ?, 1], offset: ?>>

// The same for a fixed number of channels that no tile divides.
func.func @convolution_ragged(%signal: !signal, %filter: !filter, %out: !out) {
  linalg.depthwise_conv_1d_nwc_wc ins(%signal, %filter : !signal, !filter) outs(%out : !out)
  return
}

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %all = transform.structured.match ops{["linalg.depthwise_conv_1d_nwc_wc"]} in %root : (!transform.any_op) -> !transform.any_op
    %tiled, %loops:4 = transform.structured.tile_using_for %all tile_sizes [1, 1, 8, 1] : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op)
    transform.structured.vectorize %tiled vector_sizes [1, 1, 8, 1] : !transform.any_op
    transform.yield
  }
}

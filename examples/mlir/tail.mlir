!shared = memref<1024xf16, #gpu.address_space<workgroup>>

// B = A, through shared memory, with no mask. The last block hangs over the end.
module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @tail(%A: memref<?xf16>, %B: memref<?xf16>) workgroup(%S: !shared {llvm.align = 16 : i64}) kernel
        attributes {known_block_size = array<i32: 128, 1, 1>} {
      %c8 = arith.constant 8 : index
      %thread = gpu.thread_id x
      %global = gpu.global_id x
      %at = arith.muli %thread, %c8 : index
      %i = arith.muli %global, %c8 : index
      %aligned = memref.assume_alignment %A, 16 : memref<?xf16>
      %copy = nvgpu.device_async_copy %aligned[%i], %S[%at], 8 {bypassL1} : memref<?xf16> to !shared
      %group = nvgpu.device_async_create_group %copy
      nvgpu.device_async_wait %group
      %values = vector.load %S[%at] {alignment = 16} : !shared, vector<8xf16>
      vector.store %values, %B[%i] : memref<?xf16>, vector<8xf16>
      gpu.return
    }
  }
}

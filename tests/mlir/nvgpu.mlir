!shared = memref<1024xf16, #gpu.address_space<workgroup>>

gpu.module @kernels {
  gpu.func @straddles(%A: memref<9xf16> {llvm.align = 16 : i64}) workgroup(%S: !shared {llvm.align = 16 : i64}) kernel
      attributes {known_block_size = array<i32: 2, 1, 1>} {
    %c8 = arith.constant 8 : index
    %t = gpu.thread_id x
    %i = arith.muli %t, %c8 : index
    %token = nvgpu.device_async_copy %A[%i], %S[%i], 8 {bypassL1} : memref<9xf16> to !shared // <- unsafe %A
    %group = nvgpu.device_async_create_group %token
    gpu.return
  }

  gpu.func @all_or_nothing(%raw: memref<?x64xf16>) workgroup(%S: !shared {llvm.align = 16 : i64}) kernel {
    %A = memref.assume_alignment %raw, 16 : memref<?x64xf16>
    %c8 = arith.constant 8 : index
    %t = gpu.thread_id x
    %i = arith.muli %t, %c8 : index
    %token = nvgpu.device_async_copy %A[%t, %c8], %S[%i], 8 : memref<?x64xf16> to !shared // <- unsafe %S, unsafe %A
    gpu.return
  }

  gpu.func @not_aligned(%A: memref<4x9xf16>) workgroup(%S: !shared {llvm.align = 16 : i64}) kernel
      attributes {known_block_size = array<i32: 4, 1, 1>} {
    %c0 = arith.constant 0 : index
    %t = gpu.thread_id x
    %token = nvgpu.device_async_copy %A[%t, %c0], %S[%c0], 8 {bypassL1} : memref<4x9xf16> to !shared // <- unsafe %A
    gpu.return
  }

  gpu.func @source_size(%A: memref<4x16xf16> {llvm.align = 16 : i64}, %take: index) workgroup(%S: !shared {llvm.align = 16 : i64}) kernel {
    %c0 = arith.constant 0 : index
    %c3 = arith.constant 3 : index
    %c8 = arith.constant 8 : index
    %narrow = memref.subview %A[0, 0] [4, 11] [1, 1] : memref<4x16xf16> to memref<4x11xf16, strided<[16, 1]>>
    %0 = nvgpu.device_async_copy %narrow[%c3, %c8], %S[%c0], 8, %c3 : memref<4x11xf16, strided<[16, 1]>> to !shared
    %1 = nvgpu.device_async_copy %narrow[%c3, %c8], %S[%c8], 8, %take : memref<4x11xf16, strided<[16, 1]>> to !shared // <- unsafe %S, unsafe %narrow
    gpu.return
  }

  gpu.func @dynamic_shared(%x: f32) kernel {
    %c0 = arith.constant 0 : index
    %t = gpu.thread_id x
    %bytes = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
    %S = memref.view %bytes[%c0][] : memref<?xi8, #gpu.address_space<workgroup>> to memref<1024xf32, #gpu.address_space<workgroup>>
    memref.store %x, %S[%t] : memref<1024xf32, #gpu.address_space<workgroup>> // <- unsafe %S
    gpu.return
  }

  func.func @matrix(%S: memref<5x8xf16, 3> {llvm.align = 16 : i64}) -> vector<1x2xf16> {
    %c0 = arith.constant 0 : index
    %c8 = arith.constant 8 : index
    %t = gpu.thread_id x
    %row = arith.remui %t, %c8 : index
    %m = nvgpu.ldmatrix %S[%row, %c0] {numTiles = 1 : i32, transpose = false} : memref<5x8xf16, 3> -> vector<1x2xf16> // <- unsafe %S
    return %m : vector<1x2xf16>
  }
}

// Kernels for tests/gpu/mlir_kernels.py.
!tile = memref<8x64xf16, #gpu.address_space<workgroup>>
!rows = memref<27x20xf16, #gpu.address_space<workgroup>>

module attributes {gpu.container_module} {
  gpu.module @kernels {
    // Out = the first 8 x 64 elements of A, of which each copy takes `take`. A's rows have any alignment.
    gpu.func @tile(%A: memref<?x?xf16> {tileguard.fill = -1.0 : f16}, %Out: memref<2x8x64xf16>, %take: index)
        workgroup(%S: !tile {llvm.align = 16 : i64}, %T: !tile) kernel attributes {known_block_size = array<i32: 8, 8, 1>} {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c8 = arith.constant 8 : index
      %row = gpu.thread_id y
      %x = gpu.thread_id x
      %column = arith.muli %x, %c8 : index
      %whole = nvgpu.device_async_copy %A[%row, %column], %S[%row, %column], 8 {bypassL1} : memref<?x?xf16> to !tile
      %part = nvgpu.device_async_copy %A[%row, %column], %T[%row, %column], 8, %take {tileguard.fill = 0.0 : f16} : memref<?x?xf16> to !tile
      %group = nvgpu.device_async_create_group %whole, %part
      nvgpu.device_async_wait %group
      %first = vector.load %S[%row, %column] : !tile, vector<8xf16>
      %second = vector.load %T[%row, %column] : !tile, vector<8xf16>
      vector.store %first, %Out[%c0, %row, %column] : memref<2x8x64xf16>, vector<8xf16>
      vector.store %second, %Out[%c1, %row, %column] : memref<2x8x64xf16>, vector<8xf16>
      gpu.return
    }

    // Thread t names the row `t * step % 32` of A from `column` on. Out has its fragments, plain and transposed.
    gpu.func @matrices(%A: memref<27x20xf16>, %Out: memref<2x32x8xf16>, %step: index, %column: index)
        workgroup(%S: !rows {llvm.align = 16 : i64}) kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %c4 = arith.constant 4 : index
      %c6 = arith.constant 6 : index
      %c20 = arith.constant 20 : index
      %c32 = arith.constant 32 : index
      %t = gpu.thread_id x
      scf.for %j = %c0 to %c20 step %c1 {
        %x = memref.load %A[%t, %j] : memref<27x20xf16>
        memref.store %x, %S[%t, %j] : !rows
      }
      gpu.barrier
      %far = arith.muli %t, %step : index
      %row = arith.remui %far, %c32 : index
      %plain = nvgpu.ldmatrix %S[%row, %column] {numTiles = 4 : i32, transpose = false} : !rows -> vector<4x2xf16>
      %turned = nvgpu.ldmatrix %S[%row, %column] {numTiles = 4 : i32, transpose = true} : !rows -> vector<4x2xf16>
      %plain0 = vector.extract %plain[0] : vector<2xf16> from vector<4x2xf16>
      vector.store %plain0, %Out[%c0, %t, %c0] : memref<2x32x8xf16>, vector<2xf16>
      %plain1 = vector.extract %plain[1] : vector<2xf16> from vector<4x2xf16>
      vector.store %plain1, %Out[%c0, %t, %c2] : memref<2x32x8xf16>, vector<2xf16>
      %plain2 = vector.extract %plain[2] : vector<2xf16> from vector<4x2xf16>
      vector.store %plain2, %Out[%c0, %t, %c4] : memref<2x32x8xf16>, vector<2xf16>
      %plain3 = vector.extract %plain[3] : vector<2xf16> from vector<4x2xf16>
      vector.store %plain3, %Out[%c0, %t, %c6] : memref<2x32x8xf16>, vector<2xf16>
      %turned0 = vector.extract %turned[0] : vector<2xf16> from vector<4x2xf16>
      vector.store %turned0, %Out[%c1, %t, %c0] : memref<2x32x8xf16>, vector<2xf16>
      %turned1 = vector.extract %turned[1] : vector<2xf16> from vector<4x2xf16>
      vector.store %turned1, %Out[%c1, %t, %c2] : memref<2x32x8xf16>, vector<2xf16>
      %turned2 = vector.extract %turned[2] : vector<2xf16> from vector<4x2xf16>
      vector.store %turned2, %Out[%c1, %t, %c4] : memref<2x32x8xf16>, vector<2xf16>
      %turned3 = vector.extract %turned[3] : vector<2xf16> from vector<4x2xf16>
      vector.store %turned3, %Out[%c1, %t, %c6] : memref<2x32x8xf16>, vector<2xf16>
      gpu.return
    }
  }
}

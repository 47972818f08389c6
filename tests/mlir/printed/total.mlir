memref.global constant @G : memref<4xf32> = dense<[1., 2., 3., 4.]>

func.func @show(%a: i32, %b: i32) {
  %G = memref.get_global @G : memref<4xf32>
  %quotient = arith.divsi %a, %b : i32
  %remainder = arith.remsi %a, %b : i32
  %shifted = arith.shrui %a, %b : i32
  %all = vector.from_elements %quotient, %remainder, %shifted : vector<3xi32>
  %on = arith.constant dense<true> : vector<3xi1>
  %pad = arith.constant dense<-1.0> : vector<3xf32>
  %c0 = arith.constant 0 : index
  %v = vector.gather %G[%c0] [%all], %on, %pad : memref<4xf32>, vector<3xi32>, vector<3xi1>, vector<3xf32> into vector<3xf32>
  vector.print %v : vector<3xf32>
  return
}

func.func @others(%C: memref<?xcomplex<f32>> {tileguard.fill = [5.0 : f32, 6.0 : f32]}, %D: memref<?xcomplex<f32>>, %U: memref<?xui8>, %W: memref<?xi128>, %i: index) {
  %c = memref.load %C[%i] : memref<?xcomplex<f32>>
  %d = memref.load %D[%i] : memref<?xcomplex<f32>>
  %sum = complex.add %c, %d : complex<f32>
  %im = complex.im %sum : complex<f32>
  vector.print %im : f32
  %u = memref.load %U[%i] : memref<?xui8>
  vector.print %u : ui8
  %w = memref.load %W[%i] : memref<?xi128>
  %low = arith.trunci %w : i128 to i32
  vector.print %low : i32
  return
}

func.func @main() {
  %0 = arith.constant 0 : i32
  %2 = arith.constant 2 : i32
  %3 = arith.constant 3 : i32
  %32 = arith.constant 32 : i32
  %least = arith.constant -2147483648 : i32
  %minus = arith.constant -1 : i32
  call @show(%3, %2) : (i32, i32) -> () // prints 2, 2, 1
  call @show(%3, %0) : (i32, i32) -> () // prints 1, 4, 4
  call @show(%3, %32) : (i32, i32) -> () // prints 1, 4, 1
  call @show(%least, %minus) : (i32, i32) -> () // prints -1, 1, 1
  %none = arith.constant 0 : index
  %C = memref.alloc(%none) : memref<?xcomplex<f32>>
  %U = memref.alloc(%none) : memref<?xui8>
  %W = memref.alloc(%none) : memref<?xi128>
  call @others(%C, %C, %U, %W, %none) : (memref<?xcomplex<f32>>, memref<?xcomplex<f32>>, memref<?xui8>, memref<?xi128>, index) -> () // prints 6, 0, 0
  return
}

// RUN: moe-opt %s --split-input-file --verify-diagnostics

!pipe = !hopper.pipeline<element = bf16, schedule = <rows = 16, stages = 4>>
!pending = !hopper.acc<64, 16, in_flight>
func.func @store_in_flight(%pipe: !pipe, %y: memref<?x64xf32>, %i: i32) {
  %zero = hopper.zero : !pending
  %sums = hopper.mma %pipe[%i] subtile %i into %zero : !pipe, !pending
  // expected-error @below {{must be an accumulator that is not in flight}}
  hopper.store %i of %sums through %pipe into %y[%i, %i] : !pending, !pipe, memref<?x64xf32> {
  ^bb0(%sum: f32):
    moe.yield %sum
  }
  return
}

// -----

!pipe = !hopper.pipeline<element = bf16, schedule = <rows = 16, stages = 4>>
!pending = !hopper.acc<64, 16, in_flight>
func.func @mma_hides_its_flight(%pipe: !pipe, %i: i32, %acc: !hopper.acc<64, 16>) {
  // expected-error @below {{must be an accumulator in flight}}
  %sums = hopper.mma %pipe[%i] subtile %i into %acc : !pipe, !hopper.acc<64, 16>
  return
}

// -----

!pipe = !hopper.pipeline<element = bf16, schedule = <rows = 16, stages = 4>>
!pending = !hopper.acc<64, 16, in_flight>
func.func @sound(%pipe: !pipe, %i: i32, %j: i32, %map: !hopper.tensor_map, %acc: !pending) {
  hopper.roles %pipe : !pipe loaders {
    hopper.acquire %pipe[%i] : !pipe
  } consumer {
  ^bb0(%consumer: i32):
    hopper.await %pipe[%i] : !pipe
    %0 = hopper.mma %pipe[%i] subtile %consumer into %acc : !pipe, !pending
    hopper.mma_throttle
    hopper.release %pipe[%j] : !pipe
    %1 = hopper.mma_wait %0 : !pending
    hopper.release %pipe[%i] : !pipe
  }
  return
}

// -----

!pipe = !hopper.pipeline<element = bf16, schedule = <rows = 16, stages = 4>>
!pending = !hopper.acc<64, 16, in_flight>
func.func @load_another_stage(%pipe: !pipe, %i: i32, %j: i32, %map: !hopper.tensor_map, %acc: !pending) {
  hopper.roles %pipe : !pipe loaders {
    hopper.acquire %pipe[%i] : !pipe
    // expected-error @below {{fills a stage that it has not acquired}}
    hopper.load_rows %i of %map[%i, %i] into %pipe[%j] : !pipe
  } consumer {
  ^bb0(%consumer: i32):
  }
  return
}

// -----

!pipe = !hopper.pipeline<element = bf16, schedule = <rows = 16, stages = 4>>
!pending = !hopper.acc<64, 16, in_flight>
func.func @mma_without_await(%pipe: !pipe, %i: i32, %j: i32, %map: !hopper.tensor_map, %acc: !pending) {
  hopper.roles %pipe : !pipe loaders {
    hopper.acquire %pipe[%i] : !pipe
  } consumer {
  ^bb0(%consumer: i32):
    // expected-error @below {{reads a stage that it has not awaited}}
    %0 = hopper.mma %pipe[%i] subtile %consumer into %acc : !pipe, !pending
  }
  return
}

// -----

!pipe = !hopper.pipeline<element = bf16, schedule = <rows = 16, stages = 4>>
!pending = !hopper.acc<64, 16, in_flight>
func.func @release_under_its_mma(%pipe: !pipe, %i: i32, %j: i32, %map: !hopper.tensor_map, %acc: !pending) {
  hopper.roles %pipe : !pipe loaders {
    hopper.acquire %pipe[%i] : !pipe
  } consumer {
  ^bb0(%consumer: i32):
    hopper.await %pipe[%i] : !pipe
    %0 = hopper.mma %pipe[%i] subtile %consumer into %acc : !pipe, !pending
    hopper.mma_throttle
    // expected-error @below {{frees a stage that an mma may still be reading}}
    hopper.release %pipe[%i] : !pipe
  }
  return
}

// -----

!pipe = !hopper.pipeline<element = bf16, schedule = <rows = 16, stages = 4>>
!pending = !hopper.acc<64, 16, in_flight>
func.func @release_without_throttle(%pipe: !pipe, %i: i32, %j: i32, %map: !hopper.tensor_map, %acc: !pending) {
  hopper.roles %pipe : !pipe loaders {
    hopper.acquire %pipe[%i] : !pipe
  } consumer {
  ^bb0(%consumer: i32):
    hopper.await %pipe[%i] : !pipe
    %0 = hopper.mma %pipe[%i] subtile %consumer into %acc : !pipe, !pending
    // expected-error @below {{frees a stage that an mma may still be reading}}
    hopper.release %pipe[%j] : !pipe
  }
  return
}

// -----

!pipe = !hopper.pipeline<element = bf16, schedule = <rows = 16, stages = 4>>
!pending = !hopper.acc<64, 16, in_flight>
func.func @no_release(%pipe: !pipe, %i: i32, %j: i32, %map: !hopper.tensor_map, %acc: !pending) {
  // expected-error @below {{has a consumer that releases no stage}}
  hopper.roles %pipe : !pipe loaders {
    hopper.acquire %pipe[%i] : !pipe
  } consumer {
  ^bb0(%consumer: i32):
    hopper.await %pipe[%i] : !pipe
  }
  return
}

// -----

!pipe = !hopper.pipeline<element = bf16, schedule = <rows = 16, stages = 4>>
!pending = !hopper.acc<64, 16, in_flight>
func.func @wrong_role(%pipe: !pipe, %i: i32, %j: i32, %map: !hopper.tensor_map, %acc: !pending) {
  hopper.roles %pipe : !pipe loaders {
    // expected-error @below {{cannot be in a loader}}
    hopper.await %pipe[%i] : !pipe
  } consumer {
  ^bb0(%consumer: i32):
  }
  return
}

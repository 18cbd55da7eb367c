"""Running the chunks of a group of kernels on several threads.

Threads are started for each group and joined after it. With no pool there is no state that a
fork could leave broken, and a group is shared only if it dwarfs the cost.
"""

import os

MOST_THREADS = 16
_SETTINGS = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def thread_count() -> int:
    """The cores that this process may use, or fewer if one of the usual settings says so."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = (os.environ.get(name, "").partition(",")[0] for name in _SETTINGS)
    return max(min([cores or 1, *(int(count) for count in asked if count.isdigit())]), 1)


_POSIX_THREADS = """
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(ptr, ptr)
"""

# Elsewhere no thread starts, and the caller does all the work.
_NO_THREADS = """
define internal i32 @pthread_create(ptr %a, ptr %b, ptr %c, ptr %d) { ret i32 1 }
define internal i32 @pthread_join(ptr %a, ptr %b) { ret i32 0 }
"""

# A job holds the chunk function, its two arguments, the number of chunks and the next one to take.
SHARE_AMONG_THREADS = (
    (_POSIX_THREADS if os.name == "posix" else _NO_THREADS)
    + f"""
define internal ptr @work(ptr %job) nounwind {{
entry:
  %fields = load {{ptr, ptr, ptr, i64}}, ptr %job
  %function = extractvalue {{ptr, ptr, ptr, i64}} %fields, 0
  %arena = extractvalue {{ptr, ptr, ptr, i64}} %fields, 1
  %arguments = extractvalue {{ptr, ptr, ptr, i64}} %fields, 2
  %chunks = extractvalue {{ptr, ptr, ptr, i64}} %fields, 3
  %next = getelementptr i64, ptr %job, i64 4
  br label %take
take:
  %chunk = atomicrmw add ptr %next, i64 1 monotonic
  %is_left = icmp slt i64 %chunk, %chunks
  br i1 %is_left, label %run, label %done
run:
  call void %function(ptr %arena, ptr %arguments, i64 %chunk)
  br label %take
done:
  ret ptr null
}}

define internal void @share(ptr %f, ptr %arena, ptr %arguments, i64 %chunks,
                            i64 %threads) nounwind {{
entry:
  %job = alloca [5 x i64]
  %handles = alloca [{MOST_THREADS} x ptr]
  %job0 = insertvalue {{ptr, ptr, ptr, i64, i64}} zeroinitializer, ptr %f, 0
  %job1 = insertvalue {{ptr, ptr, ptr, i64, i64}} %job0, ptr %arena, 1
  %job2 = insertvalue {{ptr, ptr, ptr, i64, i64}} %job1, ptr %arguments, 2
  %job3 = insertvalue {{ptr, ptr, ptr, i64, i64}} %job2, i64 %chunks, 3
  store {{ptr, ptr, ptr, i64, i64}} %job3, ptr %job
  br label %count
count:
  %running = phi i64 [1, %entry], [%more, %start]
  %is_wanted = icmp slt i64 %running, %threads
  %has_room = icmp slt i64 %running, {MOST_THREADS}
  %may_start = and i1 %is_wanted, %has_room
  br i1 %may_start, label %start, label %help
start:
  %handle = getelementptr ptr, ptr %handles, i64 %running
  %error = call i32 @pthread_create(ptr %handle, ptr null, ptr @work, ptr %job)
  %more = add i64 %running, 1
  %has_started = icmp eq i32 %error, 0
  br i1 %has_started, label %count, label %help
help:
  call ptr @work(ptr %job)
  br label %wait
wait:
  %joined = phi i64 [1, %help], [%further, %join]
  %is_pending = icmp slt i64 %joined, %running
  br i1 %is_pending, label %join, label %done
join:
  %slot = getelementptr ptr, ptr %handles, i64 %joined
  %thread = load ptr, ptr %slot
  call i32 @pthread_join(ptr %thread, ptr null)
  %further = add i64 %joined, 1
  br label %wait
done:
  ret void
}}
"""
)

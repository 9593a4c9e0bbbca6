"""Each rank tells the next that it is alive, from a loop in machine code.

Python code could not: a rank that is merely busy may hold the interpreter's lock for as long as it likes. The two MPI
calls take only pointers, so the loop suits every MPI library.
"""

import ctypes
import math
import threading
import time

import llvmlite.binding as llvm
from mpi4py import MPI

from mapfold.runtime.settings import silence_seconds

_TAG, _FAREWELL = 3, 4
_NAPS_PER_BEAT, _NAP_MICROSECONDS = 10, 25_000
#: The longest pause of the watcher's own that counts against the watched. It may have been stopped as well.
_LONGEST_LOOK = 0.5

_LOOP = f"""
define void @beat(ptr %start, ptr %test, ptr %sleep, ptr %request, ptr %stop) {{
entry:
  %sent = alloca i32
  %status = alloca [32 x i64]
  br label %nap
nap:
  %naps = phi i32 [0, %entry], [%more, %poll], [0, %send]
  %slept = call i32 %sleep(i32 {_NAP_MICROSECONDS})
  %stopped = load volatile i32, ptr %stop
  %goes_on = icmp eq i32 %stopped, 0
  br i1 %goes_on, label %poll, label %end
poll:
  %tested = call i32 %test(ptr %request, ptr %sent, ptr %status)
  %flag = load i32, ptr %sent
  %more = add i32 %naps, 1
  %is_free = icmp ne i32 %flag, 0
  %is_due = icmp uge i32 %more, {_NAPS_PER_BEAT}
  %sends = and i1 %is_free, %is_due
  br i1 %sends, label %send, label %nap
send:
  %started = call i32 %start(ptr %request)
  br label %nap
end:
  ret void
}}
"""


class Heartbeat:
    def __init__(self, comm: MPI.Comm) -> None:
        self._comm, self.watched = comm, (comm.rank - 1) % comm.size
        self._request = comm.Send_init([None, MPI.BYTE], (comm.rank + 1) % comm.size, _TAG)
        self._stop, self._silence, self._looked = ctypes.c_int(), 0.0, time.monotonic()
        self._limit = silence_seconds()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_LOOP), machine)
        loop = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(self._engine.get_function_address("beat"))
        library = ctypes.CDLL(MPI.__file__)
        arguments = (library.MPI_Start, library.MPI_Test, ctypes.CDLL(None).usleep, MPI._addressof(self._request))
        self._thread = threading.Thread(target=loop, args=(*arguments, ctypes.addressof(self._stop)), daemon=True)
        self._thread.start()

    def excuse(self) -> None:
        """Data is arriving, and the beats may be queued behind it."""
        self._silence = 0.0

    def silence(self) -> float | None:
        """How long the watched rank has been silent, once that is too long. Call it often."""
        now, self._looked = self._looked, time.monotonic()
        self._silence += min(self._looked - now, _LONGEST_LOOK)
        while message := self._comm.Improbe(self.watched, _TAG):
            message.Recv([None, MPI.BYTE])
            self._silence = 0.0
        if message := self._comm.Improbe(self.watched, _FAREWELL):
            message.Recv([None, MPI.BYTE])
            self._limit = math.inf
        return self._silence if self._silence > self._limit else None

    def stop(self) -> None:
        """The next rank is told, since it may work on for long after this one has finalised MPI."""
        if not self._stop.value:
            self._stop.value = 1
            self._thread.join()
            self._request.Free()
            self._comm.Isend([None, MPI.BYTE], (self._comm.rank + 1) % self._comm.size, _FAREWELL).Free()

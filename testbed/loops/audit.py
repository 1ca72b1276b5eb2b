from testbed.loops.recorder import Recorder

Audit = Recorder

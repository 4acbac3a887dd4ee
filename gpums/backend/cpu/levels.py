from gpums.backend.cpu.device import Device


class Levels(Device):
    pass

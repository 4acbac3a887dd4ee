from gpums.backend.cpu.device import Device


class Channels(Device):
    pass

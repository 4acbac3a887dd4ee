from gpums.backend.cuda.device import Device


class Channels(Device):
    pass

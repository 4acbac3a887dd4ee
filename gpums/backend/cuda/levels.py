from gpums.backend.cuda.device import Device


class Levels(Device):
    pass

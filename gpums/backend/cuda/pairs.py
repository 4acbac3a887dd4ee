from gpums.backend.cuda.device import Device


class Pairs(Device):
    pass

from gpums.backend.cpu.device import Device


class Neighbourhood(Device):
    pass

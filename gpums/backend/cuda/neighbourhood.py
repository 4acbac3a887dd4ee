from gpums.backend.cuda.device import Device


class Neighbourhood(Device):
    pass

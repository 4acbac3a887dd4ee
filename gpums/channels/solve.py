def fit_channels(sources, options):
    raise NotImplementedError

class ChannelFit:
    kind = "channels"

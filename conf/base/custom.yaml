# Your own tftexp.Base. Set its fields as further keys: +base.KEY=VALUE.
name: custom
_target_: null  # module.Class

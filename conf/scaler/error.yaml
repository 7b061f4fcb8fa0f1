# Inputs are measured from the last season's mean, and the output in units of the base's typical error.
# docs/make_reference.py writes the rest of this file.
name: error
# Scaled inputs are cut off here, so that a spike can neither overflow half precision nor swamp the others.
input_limit: 10.0
# A network's scaled target is cut off here. The quantile loss's gradient depends only on the error's sign.
target_limit: 100.0

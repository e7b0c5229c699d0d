"""What our sides need, by names that the released eigm has too."""

import eigm


def model_class(name):
    return eigm.KTIRT.rich if name == "kt-irt-rich" else getattr(eigm, eigm.MODELS[name][1])

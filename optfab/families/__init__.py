"""The kinds of network. Each wires up `simulate` in its own way."""

from optfab.families import classifier, masks, optical_gan
from optfab.families.base import Family

FAMILIES: dict[str, Family] = {
    "optical-gan": optical_gan.FAMILY,
    "classifier": classifier.FAMILY,
    "masks": masks.FAMILY,
}

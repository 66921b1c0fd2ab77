"""N4BiasFieldCorrection, which corrects nothing. Its words and its status 1 are those that 2.6.5 prints.

The cluster tests run the real one.
"""

import re
import shutil

from tests.reference.stand_ins.common import fail, flags, parse, serve

FLAGS = flags(
    1,
    "-d --image-dimensionality -i --input-image -x --mask-image -w --weight-image -s --shrink-factor"
    " -c --convergence -b --bspline-fitting -t --histogram-sharpening -o --output",
)


def n4(words):
    if words == ["--version"]:
        print("ANTs Version: 2.6.5.dev1-g89fa5be\nCompiled: Apr 27 2026 14:11:35")
        return
    options = parse(re.findall(r"\[.*?\]|\S+", " ".join(words)), FLAGS, "ERROR:  Invalid flag provided {}")
    if int(options.get("--shrink-factor", 4)) < 1:
        fail("Description: ITK ERROR: the shrink factor is less than 1")
    shutil.copyfile(options["--input-image"], options["--output"])


if __name__ == "__main__":
    serve({"N4BiasFieldCorrection": n4})

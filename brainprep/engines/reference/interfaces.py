"""The nipype interfaces that nipype lacks, or has in a form that does not fit.

Its `ReconAll` looks for FreeSurfer on the host and picks steps from file times, and its `CAT12Segment`
writes batch fields that the standalone version does not have.
"""

from nipype.interfaces.base import CommandLine, CommandLineInputSpec, File, traits


class SPMBatchInputs(CommandLineInputSpec):
    batch_file = File(argstr="%s", mandatory=True)


class SPMBatch(CommandLine):
    """The `batch` command of a standalone SPM, whose launcher the workbench puts before it."""

    _cmd = "batch"
    tool = "CAT12"  # for messages
    input_spec = SPMBatchInputs


class ReconAllInputs(CommandLineInputSpec):
    stage = traits.Enum("autorecon1", "autorecon2", "autorecon3", argstr="-%s", mandatory=True, position=0)
    subject = traits.Str(argstr="-subjid %s", mandatory=True)
    t1_file = File(exists=True, argstr="-i %s", desc="refused once the subject's folder exists")
    conform_to_256 = traits.Bool(argstr="-cw256", desc="without it, a wider field of view is an error")
    no_skull_strip = traits.Bool(argstr="-noskullstrip")
    threads = traits.Int(argstr="-openmp %d")


class ReconAll(CommandLine):
    _cmd = "recon-all"
    input_spec = ReconAllInputs


class ReconAllLongitudinalInputs(CommandLineInputSpec):
    base = traits.Str(argstr="-base %s", xor=["long"], position=0)
    time_points = traits.List(traits.Str, argstr="-tp %s...", requires=["base"], position=1)
    long = traits.List(traits.Str, minlen=2, maxlen=2, argstr="-long %s", desc="the time point and its base")
    everything = traits.Bool(True, usedefault=True, argstr="-all", position=-1)
    threads = traits.Int(argstr="-openmp %d")


class ReconAllLongitudinal(CommandLine):
    _cmd = "recon-all"
    input_spec = ReconAllLongitudinalInputs


class XhemiRegInputs(CommandLineInputSpec):
    subject = traits.Str(argstr="--s %s", mandatory=True)


class XhemiReg(CommandLine):
    """Mirror a subject into SUBJECT/xhemi, whose `lh` is the right hemisphere in the same vertex order."""

    _cmd = "xhemireg"
    input_spec = XhemiRegInputs


class SurfRegInputs(CommandLineInputSpec):
    subject = traits.Str(argstr="--s %s", mandatory=True)
    target = traits.Str(argstr="--t %s", mandatory=True)
    hemisphere = traits.Enum("lh", "rh", argstr="--%s", mandatory=True, position=-1)
    mirrored = traits.Bool(argstr="--xhemi")
    aparc = traits.Bool(argstr="--aparc", desc="leave out the medial wall; newer versions demand a choice")


class SurfReg(CommandLine):
    """Register a sphere to the target's folding atlas, as surf/HEMISPHERE.TARGET.sphere.reg."""

    _cmd = "surfreg"
    input_spec = SurfRegInputs


class ApplyRegInputs(CommandLineInputSpec):
    values = File(exists=True, argstr="--src %s", xor=["annotation"])
    annotation = File(exists=True, argstr="--src-annot %s", xor=["values"])
    out_file = File(argstr="--trg %s", mandatory=True)
    spheres = traits.List(traits.Str, minlen=2, maxlen=2, argstr="--streg %s", mandatory=True)


class ApplyReg(CommandLine):
    """Resample values or labels from the first of two registered spheres to the second."""

    _cmd = "mris_apply_reg"
    input_spec = ApplyRegInputs

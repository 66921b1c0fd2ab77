"""Take the folders out of text that will be shared. They name people, projects and machines."""

import re

_ABSOLUTE = re.compile(
    r"""
    (?: file://+
      | (?<! [\w.…/\\<)\]}-] ) (?: ~\w*/ | [A-Za-z]:[\\/](?!/) | \\\\ | (?<!:)/+ | /(?!/) )
      | (?<= \s-[A-Za-z] ) /                      # as in -I/usr/include
    )
    (?! [\s/] | $ )
    # Folders may hold spaces and quotes. None ends in a sign after which the next path would begin.
    (?: (?: (?!:\s) [^/\\\n] )* [^\s/\\'"`=(\[,:] [/\\]+ )*
    (?: [^\s/\\]* \.(?i:dcm|ima)\b )?             # scanners name DICOM files after the patient
    """,
    re.VERBOSE,
)


def without_folders(text: str) -> str:
    """The text with each absolute path cut down to its last part: `/home/ann/a.nii` becomes `…/a.nii`."""
    return _ABSOLUTE.sub("…/", text)

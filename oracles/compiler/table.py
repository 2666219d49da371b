"""Every form, by family. Models are written from the PTX manual, and share nothing with the software device."""

from gpuvet.oracles.compiler import conversions, floats, integers, threads

FAMILIES = {
    "integer": integers.INTEGER,
    "bit": integers.BIT,
    "carry": integers.CARRY,
    "compare": conversions.COMPARE,
    "convert": conversions.CONVERT,
    "narrow": conversions.NARROW,
    "float": floats.FLOAT,
    "half": floats.HALF,
    "approximate": floats.APPROXIMATE,
    "warp": threads.WARP,
    "atomic": threads.ATOMIC,
    "memory": threads.MEMORY,
    "control": threads.CONTROL,
}
FORMS = {form.name: form for forms in FAMILIES.values() for form in forms}

"""How a render log says that only Django's choice of a language read `Accept-Language`."""

LANGUAGE = "(language)"  # it stands in the log for the header
CHOOSER = "django.utils.translation.trans_real"  # the module that chooses

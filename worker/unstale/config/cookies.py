"""The default `ignore_cookies`: those that a script or a gateway sets, and reads, without the site.

Left out on purpose are consent cookies that a server's own package reads, such as `cookie_consent`, and
opt-outs, such as `usprivacy`: the page for a visitor with no cookie may do just what their holders have
refused.
"""

_ANALYTICS = """
_ga _ga_* _gid _gat _gat_* _gac_* _gcl_* _dc_gtm_* __utm* __gads __gpi __eoi _fbp _fbc _hj* _pk_* _clck
_clsk _uetsid _uetvid _ttp _tt_enable_cookie _pin_unauth _rdt_uuid _scid _ym_* __hstc __hssc __hssrc
ajs_anonymous_id AMP_MKTG_* mp_*_mixpanel AMCV_* AMCVS_* s_cc s_sq _dd_s ai_user ai_session
"""
_CONSENT = """
OptanonConsent OptanonAlertBoxClosed CookieConsent cookieconsent_status cookieyes-consent
CookieScriptConsent cc_cookie klaro tarteaucitron didomi_token euconsent-v2 addtl_consent _iub_cs-*
osano_consentmanager osano_consentmanager_uuid axeptio_* FCCDCF FCNEC
"""
# Not AWSELB*, which would take in AWSELBAuthSessionCookie: that one signs a visitor in.
_LOAD_BALANCERS = """
AWSALB AWSALBCORS AWSALBTG AWSALBTGCORS AWSALBAPP-* AWSELB AWSELBCORS GCLB GCILB ARRAffinity
ARRAffinitySameSite ApplicationGatewayAffinity ApplicationGatewayAffinityCORS __cflb BIGipServer*
INGRESSCOOKIE SERVERID heroku-session-affinity
"""
_BOT_CHECKS = """
__cf_bm cf_clearance _cfuvid __cfruid aws-waf-token _abck ak_bmsc bm_sz bm_sv bm_mi datadome
incap_ses_* visid_incap_* nlbi_* _px2 _px3 _pxvid _pxhd pxcts
"""

CONSENT_COOKIES = tuple(_CONSENT.split())
IGNORED_COOKIES = tuple((_ANALYTICS + _CONSENT + _LOAD_BALANCERS + _BOT_CHECKS).split())

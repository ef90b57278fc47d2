/* formats.c: those of the standard, and those that pydantic adds. */
#include "grammar/schema/formats.h"

#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d)"
#define LEAP_YEAR "(([1-9]\\d|0[1-9])(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)"
#define DATE                                                                                       \
    "(" YEAR                                                                                       \
    "-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"         \
    "|" LEAP_YEAR "-02-29)"
#define HOUR_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOUR_MINUTE ")"
#define HEX "[0-9a-fA-F]"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
#define MAIL_WORD "[\\w!#$%&'*+/=?^`{|}~-]+"
#define URI_PART "([\\w.~!$&'()*+,;=:@/?\\[\\]-]|%" HEX HEX ")*"
#define SPAN_OF_TIME "T(\\d+H(\\d+M)?(\\d+S)?|\\d+M(\\d+S)?|\\d+S)"
#define ANY_TIME HOUR_MINUTE ":([0-5]\\d|60)(\\.\\d+)?([Zz]|[+-]" HOUR_MINUTE ")"
#define MAIL MAIL_WORD "(\\." MAIL_WORD ")*@" LABEL "(\\." LABEL ")+"
#define UUID(version) "^" HEX "{8}-" HEX "{4}-" version HEX "{3}-[89abAB]" HEX "{3}-" HEX "{12}$"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define GROUP HEX "{1,4}"
#define GROUPS(n) "(" GROUP ":){" #n "}"
#define UP_TO(n) "((" GROUP ":){0," #n "}" GROUP ")?::"
#define IPV6                                                                                       \
    "((" GROUPS(6) "|::" GROUPS(5) "|" UP_TO(0) GROUPS(4) "|" UP_TO(1) GROUPS(3) "|" UP_TO(2)      \
        GROUPS(2) "|" UP_TO(3) GROUPS(1) "|" UP_TO(4) ")(" GROUP ":" GROUP "|" IPV4 ")|" UP_TO(5)  \
            GROUP "|" UP_TO(6) ")"
#define IPV4_BLOCK IPV4 "(/(3[0-2]|[12]?\\d))?"
#define IPV6_BLOCK IPV6 "(/(12[0-8]|1[01]\\d|[1-9]?\\d))?"
#define BASE64(c) "^(" c "{4})*(" c "{2}==|" c "{3}=)?$"

static const string_format FORMATS[] = {
    {"date", "^" DATE "$", NULL},
    {"time", "^" TIME "$", "^" ANY_TIME "$"},
    {"date-time", "^" DATE "T" TIME "$", "^" DATE "[Tt]" ANY_TIME "$"},
    {"duration",
     "^P(\\d+W|(\\d+Y(\\d+M)?(\\d+D)?|\\d+M(\\d+D)?|\\d+D)(" SPAN_OF_TIME ")?|" SPAN_OF_TIME ")$",
     "^-?P(?!$)(\\d+[YMWD])*(T(\\d+([.,]\\d+)?[HMS])+)?$"},
    {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$", NULL},
    {"uuid1", UUID("1"), NULL},
    {"uuid3", UUID("3"), NULL},
    {"uuid4", UUID("4"), NULL},
    {"uuid5", UUID("5"), NULL},
    {"uuid6", UUID("6"), NULL},
    {"uuid7", UUID("7"), NULL},
    {"uuid8", UUID("8"), NULL},
    {"ipv4", "^" IPV4 "$", NULL},
    {"ipv6", "^" IPV6 "$", NULL},
    {"ipvanyaddress", "^(" IPV4 "|" IPV6 ")$", NULL},
    {"ipv4interface", "^" IPV4_BLOCK "$", NULL},
    {"ipv6interface", "^" IPV6_BLOCK "$", NULL},
    {"ipvanyinterface", "^(" IPV4_BLOCK "|" IPV6_BLOCK ")$", NULL},
    {"ipv4network", "^" IPV4_BLOCK "$", NULL},
    {"ipv6network", "^" IPV6_BLOCK "$", NULL},
    {"ipvanynetwork", "^(" IPV4_BLOCK "|" IPV6_BLOCK ")$", NULL},
    {"hostname", "^" LABEL "(\\." LABEL ")*$", "^" LABEL "(\\." LABEL ")*\\.?$"},
    {"email", "^" MAIL "$", ".@."},
    {"uri", "^[a-zA-Z][a-zA-Z0-9+.-]*:" URI_PART "(#" URI_PART ")?$", NULL},
    {"uri-reference", "^" URI_PART "(#" URI_PART ")?$", NULL},
    {"json-pointer", "^(/([^/~]|~[01])*)*$", NULL},
    {"base64", BASE64("[A-Za-z0-9+/]"), NULL},
    {"base64url", BASE64("[\\w-]"), "^[\\w-]*={0,2}$"},
    {"fraction", "^-?\\d+(/[1-9]\\d*|\\.\\d+)?$", NULL},
};

const string_format *format_find(value name) {
    for (size_t i = 0; name.kind == VALUE_STRING && i < COUNT_OF(FORMATS); i++) {
        if (str_is(name.string, FORMATS[i].name)) {
            return &FORMATS[i];
        }
    }
    return NULL;
}

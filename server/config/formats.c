#include "server/config/formats.h"

#include <ctype.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/endpoint.h"
#include "proto/address.h"
#include "proto/dkim.h"
#include "proto/milter/address.h"

enum { LONGEST_HOST = 253, LONGEST_MAILBOX = 254, LONGEST_DATABASE = 63 };

static const char digits[] = "0123456789";

struct unit {
    const char *names; /* Separated by '|'. */
    int64_t worth;
};

static int64_t worth_of(const struct unit *units, struct span name)
{
    char word[16];
    if (!span_copy(word, sizeof word, name))
        return 0;
    for (; units->names != NULL; units++) {
        for (struct span names = span_of(units->names); names.len > 0;) {
            if (span_is(span_cut(&names, '|'), word))
                return units->worth;
        }
    }
    return 0;
}

/* Adds the number and unit at *at to *sum. */
static bool take_quantity(const char **at, const struct unit *units, double *sum)
{
    size_t len = strspn(*at, digits);
    if (len > 0 && (*at)[len] == '.')
        len += 1 + strspn(*at + len + 1, digits);
    char number[32];
    if (len == 0 || !span_copy(number, sizeof number, (struct span){ *at, len }))
        return false;
    struct span name = { *at + len + strspn(*at + len, " "), 0 };
    while (isalpha((unsigned char)name.ptr[name.len]))
        name.len++;
    int64_t worth = worth_of(units, name);
    *sum += strtod(number, NULL) * (double)worth;
    *at = name.ptr + name.len + strspn(name.ptr + name.len, " ");
    return worth > 0;
}

bool duration_parse(const char *text, double *ms)
{
    static const struct unit units[] = {
        { "ms", 1 },
        { "s|sec|second|seconds", SECOND_MS },
        { "m|min|minute|minutes", MINUTE_MS },
        { "h|hour|hours", HOUR_MS },
        { "d|day|days", DAY_MS },
        { 0 },
    };
    *ms = 0;
    do {
        if (!take_quantity(&text, units, ms))
            return false;
    } while (*text != '\0');
    return true;
}

bool size_parse(const char *text, double *bytes)
{
    static const struct unit units[] = {
        { "B", 1 },
        { "K|KB|KiB", INT64_C(1) << 10 },
        { "M|MB|MiB", INT64_C(1) << 20 },
        { "G|GB|GiB", INT64_C(1) << 30 },
        { "T|TB|TiB", INT64_C(1) << 40 },
        { 0 },
    };
    *bytes = 0;
    return take_quantity(&text, units, bytes) && *text == '\0';
}

bool rate_parse(const char *text, int64_t *count, int64_t *period_ms)
{
    uint64_t number = 0;
    if (!span_to_u64((struct span){ text, strspn(text, digits) }, &number) || number > INT32_MAX)
        return false;
    const char *slash = strrchr(text, '/');
    struct span unit = span_trim(span_of(slash != NULL ? slash + 1 : NULL));
    *count = (int64_t)number;
    if (number == 0)
        *period_ms = 0;
    else if (span_starts(unit, "s"))
        *period_ms = SECOND_MS;
    else
        *period_ms = span_starts(unit, "m") ? MINUTE_MS : HOUR_MS;
    return true;
}

static bool is_ip_address(struct span text)
{
    struct endpoint endpoint;
    return endpoint_parse(text, 0, &endpoint);
}

const char *check_ip_address(const char *text)
{
    return is_ip_address(span_of(text)) ? NULL : "an IP address";
}

const char *check_network(const char *text)
{
    struct network network;
    return network_parse(span_of(text), &network) ? NULL : "an IP address or ADDRESS/LENGTH";
}

static bool is_address_with_port(const char *text)
{
    const char *colon = strrchr(text, ':');
    uint64_t port = 0;
    if (colon == NULL || !span_to_u64(span_of(colon + 1), &port) || port < 1 || port > UINT16_MAX)
        return false;
    struct span address = { text, (size_t)(colon - text) };
    if (text[0] == '[' && colon[-1] == ']')
        return is_ip_address(span_skip(span_head(address, address.len - 1), 1));
    return strchr(text, ':') == colon && is_ip_address(address);
}

const char *check_nameserver(const char *text)
{
    bool valid = is_ip_address(span_of(text)) || is_address_with_port(text);
    return valid ? NULL : "an IP address, ADDRESS:PORT or [ADDRESS]:PORT";
}

static bool is_domain(const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at != '\0'; at++) {
        if (*at < 0x80 && !isalnum(*at) && strchr("-_.", *at) == NULL)
            return false;
    }
    return text[0] != '.' && strstr(text, "..") == NULL && strlen(text) <= LONGEST_HOST;
}

static bool is_address_literal(const char *text)
{
    struct span inner = span_skip(span_of(text), span_starts(span_of(text), "[IPv6:") ? 6 : 1);
    return text[0] == '[' && inner.len > 0 && inner.ptr[inner.len - 1] == ']' &&
           is_ip_address(span_head(inner, inner.len - 1));
}

const char *check_host(const char *text)
{
    bool numeric = text[strspn(text, "0123456789.")] == '\0';
    bool valid = is_ip_address(span_of(text)) || (!numeric && is_domain(text));
    return valid ? NULL : "a host name or an IP address, without port or brackets";
}

const char *check_milter(const char *text)
{
    struct milter_address address;
    bool valid = milter_address_parse(text, &address);
    char *host = span_dup(address.host);
    valid = valid && (address.path.len > 0 || check_host(host) == NULL);
    free(host);
    return valid ? NULL : "inet:HOST:PORT, inet:PORT@HOST, or unix: and a path that starts with /";
}

const char *check_own_name(const char *text)
{
    bool valid = (is_domain(text) && span_is_ascii(span_of(text))) || is_address_literal(text);
    return valid ? NULL : "a host name in ASCII, or an address in brackets";
}

const char *check_routed_domain(const char *text)
{
    return is_domain(text) || is_address_literal(text) ? NULL : "a domain, without wildcards";
}

const char *check_mongo_uri(const char *text)
{
    struct span uri = span_of(text);
    bool valid = span_starts(uri, "mongodb://") || span_starts(uri, "mongodb+srv://");
    return valid ? NULL : "a URI that starts with mongodb:// or mongodb+srv://";
}

bool database_is_uri(const char *text)
{
    return strpbrk(text, ":/") != NULL;
}

const char *check_database(const char *text)
{
    if (database_is_uri(text))
        return check_mongo_uri(text);
    bool valid = strpbrk(text, "\\. \"$") == NULL && strlen(text) <= LONGEST_DATABASE;
    return valid ? NULL : "a MongoDB URI, or a database name without dots, spaces or '$'";
}

const char *check_collection(const char *text)
{
    bool valid = strchr(text, '$') == NULL && strncmp(text, "system.", 7) != 0;
    return valid ? NULL : "a collection name without '$' and outside \"system.\"";
}

const char *check_instance_id(const char *text)
{
    return strcmp(text, "no") != 0 ? NULL : "another name, as \"no\" marks unowned deliveries";
}

const char *check_url(const char *text)
{
    return strstr(text, "://") != NULL ? NULL : "a URL";
}

const char *check_mailbox(const char *text)
{
    const char *at_sign = strrchr(text, '@');
    bool valid = at_sign != NULL && at_sign != text && at_sign[1] != '\0' &&
                 strpbrk(text, " \t<>") == NULL && strlen(text) <= LONGEST_MAILBOX;
    return valid ? NULL : "an address such as name@example.com";
}

const char *check_sender_address(const char *text)
{
    struct buf stored = { 0 };
    bool valid = address_store(span_of(text), true, &stored) == NULL && strchr(text, '[') == NULL;
    buf_free(&stored);
    return valid ? NULL : "an address such as name@example.com";
}

const char *check_header_name(const char *text)
{
    bool valid = text[0] != '\0';
    for (const unsigned char *at = (const unsigned char *)text; *at != '\0'; at++)
        valid = valid && *at > ' ' && *at < 0x7f && *at != ':';
    return valid ? NULL : "the name of a header, without its colon";
}

const char *check_rate(const char *text)
{
    static const char *const units[] = { "s", "second", "m", "min", "minute", "h", "hour" };
    struct span unit = span_of(text);
    uint64_t count = 0;
    bool counted = span_to_u64(span_trim(span_cut(&unit, '/')), &count) && count <= INT32_MAX;
    for (size_t i = 0; counted && text[0] != ' ' && i < COUNT_OF(units); i++)
        if (span_is(span_trim(unit), units[i]))
            return NULL;
    return "a rate such as \"10/second\", \"100/minute\" or \"500/hour\"";
}

double rate_gap_ms(const char *text)
{
    int64_t count = 0;
    int64_t period_ms = 0;
    return rate_parse(text, &count, &period_ms) && count > 0 ? (double)period_ms / (double)count
                                                             : 0;
}

bool day_parse(const char *text, int64_t *days_since_1970)
{
    struct tm day = { 0 };
    const char *end = strptime(text, "%Y-%m-%d", &day);
    int day_of_month = day.tm_mday;
    *days_since_1970 = timegm(&day) * SECOND_MS / DAY_MS;
    return end != NULL && *end == '\0' && day.tm_mday == day_of_month && *days_since_1970 > 0;
}

const char *check_day(const char *text)
{
    int64_t day = 0;
    return day_parse(text, &day) ? NULL : "a day such as 2027-01-31";
}

const char *check_throttling(const char *text)
{
    int64_t count = 0;
    int64_t period_ms = 0;
    return rate_parse(text, &count, &period_ms) ? NULL : "a rate such as \"100 messages/minute\"";
}

const char *check_signing_domain(const char *text)
{
    struct buf domain = { 0 };
    bool valid = address_store_domain(span_of(text), &domain) && dkim_is_name(buf_peek(&domain));
    buf_free(&domain);
    return valid ? NULL : "a domain";
}

const char *check_selector(const char *text)
{
    return dkim_is_name(span_of(text)) ? NULL : "a selector of letters, digits, '-', '_' and '.'";
}

const char *check_signed_header(const char *text)
{
    return dkim_is_field_list(span_of(text)) ? NULL : "the name of a header";
}

/* t/fuzz/values.c - the small grammars of settings and filters, and URLs as they are shown. */
#include <string.h>

#include "base/endpoint.h"
#include "proto/url.h"
#include "server/config/formats.h"
#include "t/fuzz/fuzz.h"

static void read_quantities(const char *text)
{
    double amount;
    int64_t count, period_ms, day;
    assert(!duration_parse(text, &amount) || amount >= 0);
    assert(!size_parse(text, &amount) || amount >= 0);
    assert(!rate_parse(text, &count, &period_ms) || (count >= 0 && period_ms >= 0));
    assert(check_rate(text) != NULL || rate_gap_ms(text) >= 0);
    assert(check_day(text) != NULL || day_parse(text, &day));
}

static void read_names(const char *text)
{
    static text_check_fn *const checks[] = {
        check_ip_address,    check_network,       check_nameserver,     check_host,
        check_own_name,      check_mongo_uri,     check_database,       check_collection,
        check_instance_id,   check_url,           check_mailbox,        check_header_name,
        check_throttling,    check_routed_domain, check_signing_domain, check_selector,
        check_signed_header,
    };
    for (size_t i = 0; i < COUNT_OF(checks); i++)
        checks[i](text);
    struct network network;
    assert(!network_parse(span_of(text), &network) || network_contains(&network, &network.base));
}

static void show_url(struct span url)
{
    struct buf shown = { 0 };
    url_append_public(url, &shown);
    assert(buf_len(&shown) <= url.len + strlen("***") && strpbrk(buf_text(&shown), "?#") == NULL);
    buf_free(&shown);
}

/* Whatever follows it in the password. */
static void hide_password(const char *text)
{
    char *url = xasprintf("https://ann:\1%s@a.example/in", text);
    struct buf shown = { 0 };
    url_append_public(span_of(url), &shown);
    assert(strpbrk(text, ":]\1") != NULL || strchr(buf_text(&shown), '\1') == NULL);
    buf_free(&shown);
    free(url);
}

void fuzz(struct span input)
{
    char *text = span_dup(input);
    read_quantities(text);
    read_names(text);
    show_url(input);
    hide_password(text);
    free(text);
}

/* server/ctl/doctor/bulk.c - sums the other checks up as Gmail's and Yahoo's rules for bulk
 * senders: SPF and DKIM, a DMARC policy with which one of them aligns, matching forward and reverse
 * names, TLS, and one-click unsubscription. */
#include <string.h>

#include "proto/tag_list.h"
#include "server/config/settings.h"
#include "server/config/unsubscribe.h"
#include "server/ctl/doctor/doctor.h"

static bool is_within(const char *name, const char *domain)
{
    while (name != NULL && !span_is(span_of(name), domain)) {
        name = strchr(name, '.');
        name = name != NULL ? name + 1 : NULL;
    }
    return name != NULL;
}

/* The name with the DMARC record stands in for the organisation's domain. */
static bool aligns(const struct standing *standing, const char *name, const char *mode_tag)
{
    struct span mode;
    if (name == NULL)
        return false;
    if (tag_list_find(standing->dmarc_record, mode_tag, &mode) && span_is(mode, "s"))
        return span_is(span_of(name), standing->domain);
    return is_within(name, standing->dmarc_domain) || is_within(standing->domain, name);
}

static bool uses_tls(const struct config *config)
{
    for (const struct toml *zone = toml_first(node_at(config->tree, "zones")); zone != NULL;
         zone = toml_next(zone))
        if (node_is_on(node_at(zone, "ignoreTLS")) && !node_is_on(node_at(zone, "host")) &&
            !node_is_on(node_at(zone, "disabled")))
            return false;
    return true;
}

void check_bulk_rules(struct doctor *doctor, const struct standing *standing)
{
    bool has_dmarc = standing->dmarc_domain != NULL;
    const struct {
        bool met;
        const char *what;
    } rules[] = {
        { standing->spf_domain != NULL, "SPF that passes" },
        { standing->dkim_domain != NULL, "a published RSA key for DKIM" },
        { has_dmarc, "a DMARC record" },
        { !has_dmarc || aligns(standing, standing->spf_domain, "aspf") ||
              aligns(standing, standing->dkim_domain, "adkim"),
          "SPF or DKIM that aligns with it" },
        { doctor->source_count > 0 && !doctor->lacks_ptr, "a PTR record for each address" },
        { uses_tls(doctor->config), "TLS in every zone" },
        { unsubscribe_is_on(doctor->config),
          "one-click unsubscription (unsubscribe.url or cert, unless the mail brings its own)" },
    };
    struct buf lacking = { 0 };
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (!rules[i].met)
            buf_printf(&lacking, "%s%s", buf_len(&lacking) > 0 ? ", " : "", rules[i].what);
    doctor_turn_to(doctor, "bulk", standing->domain);
    if (buf_len(&lacking) == 0)
        found(doctor, VERDICT_OK,
              "meets Gmail's and Yahoo's rules for bulk senders, as long as complaints stay under "
              "0.3%%");
    else
        found(doctor, VERDICT_WARNING,
              "is not seen to meet Gmail's and Yahoo's rules for bulk senders; it needs %s",
              buf_text(&lacking));
    buf_free(&lacking);
}

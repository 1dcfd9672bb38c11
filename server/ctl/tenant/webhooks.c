/* server/ctl/tenant/webhooks.c - adds and removes a tenant's webhooks. */
#include "server/ctl/tenant/tenant.h"

static void print_webhook(const json_t *webhook)
{
    say("Events go to %s", text_in(webhook, "url"));
    if (json_get_text(webhook, "secret") != NULL)
        say("They are signed with the secret %s", text_in(webhook, "secret"));
}

static int add_webhook(struct relay *relay, const struct arguments *arguments)
{
    json_t *body = json_pack("{so}", "url", json_of_text(arguments->operands[2]));
    struct span events = span_of(option_text(arguments, "events"));
    if (events.len > 0)
        json_object_set_new(body, "events", json_array());
    while (events.len > 0)
        json_array_append_new(json_object_get(body, "events"),
                              json_of_span(span_trim(span_cut(&events, ','))));
    if (option_given(arguments, "allow-private"))
        json_object_set_new(body, "allowPrivate", json_true());
    return tenant_ask(relay, arguments, "PUT",
                      TENANT_PATH(arguments, "webhooks", arguments->operands[1]), body,
                      print_webhook);
}

static int remove_webhook(struct relay *relay, const struct arguments *arguments)
{
    return tenant_ask(relay, arguments, "DELETE",
                      TENANT_PATH(arguments, "webhooks", arguments->operands[1]), NULL,
                      tenant_print_deleted);
}

const struct command tenant_add_webhook_command = {
    .name = "tenant add-webhook",
    .operands = "TENANT NAME URL",
    .min_operands = 3,
    .max_operands = 3,
    .summary = "post a tenant's events to a URL",
    .options = { OPTIONS({ "events", "NAMES", "only these, with commas between them" },
                         { "allow-private", NULL, "the URL may be at a local or private address" },
                         JSON_OPTION),
                 relay_options },
    .with_relay = add_webhook,
};

const struct command tenant_remove_webhook_command = {
    .name = "tenant remove-webhook",
    .operands = "TENANT NAME",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "delete a webhook",
    .options = { OPTIONS(JSON_OPTION), relay_options },
    .with_relay = remove_webhook,
};

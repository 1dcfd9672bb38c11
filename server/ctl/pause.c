/* server/ctl/pause.c - pauses and resumes a zone, provider, domain, user, sender or tenant. */
#include <string.h>

#include "server/ctl/output.h"
#include "server/ctl/relay.h"
#include "server/ctl/words.h"

/* The relay takes any name, as it may meet the provider later. */
static void warn_of_unknown_provider(struct relay *relay, const char *name)
{
    json_t *status = relay_ask(relay, &(struct relay_request){ .path = PATH("status") }), *provider;
    bool known = status == NULL;
    size_t i;
    json_array_foreach (json_object_get(status, "providers"), i, provider)
        known |= strcmp(text_in(provider, "name"), name) == 0;
    if (!known)
        complain("no mail has been for a provider named \"%s\" so far; status lists them", name);
    json_decref(status);
}

static int set_paused(struct relay *relay, const struct arguments *arguments)
{
    bool paused = arguments->command == &pause_command;
    const char *kind = arguments->operands[0], *name = arguments->operands[1];
    if (!lists(PAUSE_KINDS, '|', span_of(kind)))
        return usage_error(arguments,
                           "\"%s\" is not zone, provider, domain, user, sender or tenant", kind);
    json_t *body = json_object();
    json_set_text(body, "reason", option_text(arguments, "reason"));
    json_t *answer = relay_ask(relay, &(struct relay_request){ paused ? "PUT" : "DELETE",
                                                               PATH("pauses", kind, name), body });
    json_decref(body);
    if (answer == NULL)
        return relay->status;
    if (option_given(arguments, "json"))
        print_json(answer);
    else if (json_is_true(json_object_get(answer, "changed")))
        say("The %s %s is %s.", kind, name, paused ? "paused" : "resumed");
    else
        say("The %s %s was %s.", kind, name, paused ? "paused already" : "not paused");
    json_decref(answer);
    if (paused && strcmp(kind, "provider") == 0)
        warn_of_unknown_provider(relay, name);
    return EXIT_SUCCESS;
}

const struct command pause_command = {
    .name = "pause",
    .operands = PAUSE_KINDS " NAME",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "stop the mail of a zone, provider, domain, user, sender or tenant",
    .details = "The pause covers later mail too, and outlasts a restart. Only a tenant's new mail "
               "is\ndeferred; any other is still accepted.\n"
               "A domain is the recipient's. A sender is an address, @domain or <>.\n",
    .options = { OPTIONS({ "reason", "TEXT", "for status, why and the event" }, JSON_OPTION),
                 relay_options },
    .with_relay = set_paused,
};

const struct command resume_command = {
    .name = "resume",
    .operands = PAUSE_KINDS " NAME",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "end a pause",
    .options = { OPTIONS(JSON_OPTION), relay_options },
    .with_relay = set_paused,
};

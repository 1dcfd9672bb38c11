/* server/ctl/tenant/domains.c - adds, verifies and removes a tenant's domains and their keys. */
#include <string.h>

#include "server/ctl/tenant/tenant.h"

enum { TXT_STRING_LIMIT = 255 };

#define DOMAIN_PATH(arguments, ...)                                                                \
    TENANT_PATH(arguments, "domains", (arguments)->operands[1], __VA_ARGS__)

/* All of it is valid in a zone file. */
static void print_domain(const json_t *domain)
{
    size_t i;
    const json_t *each;
    say("; %s is %s.", text_in(domain, "domain"),
        json_is_true(json_object_get(domain, "verified")) ? "verified"
                                                          : "not verified until this is published");
    json_array_foreach (json_object_get(domain, "keys"), i, each)
        say("; The key %s is %s.", text_in(each, "selector"), text_in(each, "state"));
    json_array_foreach (json_object_get(domain, "problems"), i, each)
        say("; %.*s.", SPAN_ARG(json_span(each)));
    json_array_foreach (json_object_get(domain, "records"), i, each) {
        say("%s. IN %s (", text_in(each, "name"), text_in(each, "type"));
        for (struct span value = span_of(text_in(each, "value")); value.len > 0;
             value = span_skip(value, TXT_STRING_LIMIT))
            say("    \"%.*s\"", SPAN_ARG(span_head(value, TXT_STRING_LIMIT)));
        say(")");
    }
}

/* `flag` is the name of both an option and a parameter. */
static int ask_with_key(struct relay *relay, const struct arguments *arguments, const char *method,
                        const char *const *path, const char *flag)
{
    json_t *body = json_object();
    if (!tenant_read_file(arguments, "key-file", false, body, "privateKey")) {
        json_decref(body);
        return EXIT_FAILURE;
    }
    json_set_text(body, "selector", option_text(arguments, "selector"));
    json_set_text(body, "type", option_text(arguments, "type"));
    if (option_given(arguments, flag))
        json_object_set_new(body, flag, json_true());
    return tenant_ask(relay, arguments, method, path, body, print_domain);
}

static int add_domain(struct relay *relay, const struct arguments *arguments)
{
    return ask_with_key(relay, arguments, "PUT", DOMAIN_PATH(arguments, NULL), "verified");
}

static int rotate_key(struct relay *relay, const struct arguments *arguments)
{
    return ask_with_key(relay, arguments, "POST", DOMAIN_PATH(arguments, "keys"), "active");
}

static int records(struct relay *relay, const struct arguments *arguments)
{
    return tenant_ask(relay, arguments, NULL, DOMAIN_PATH(arguments, NULL), NULL, print_domain);
}

static int verify(struct relay *relay, const struct arguments *arguments)
{
    json_t *domain =
        relay_ask(relay, &(struct relay_request){ "POST", DOMAIN_PATH(arguments, "verify"), NULL });
    if (domain != NULL)
        (option_given(arguments, "json") ? print_json : print_domain)(domain);
    bool lacks_records = json_array_size(json_object_get(domain, "problems")) > 0;
    json_decref(domain);
    return lacks_records ? EXIT_FAILURE : relay->status;
}

static int remove_key(struct relay *relay, const struct arguments *arguments)
{
    return tenant_ask(relay, arguments, "DELETE",
                      DOMAIN_PATH(arguments, "keys", arguments->operands[2]), NULL, print_domain);
}

static int remove_domain(struct relay *relay, const struct arguments *arguments)
{
    return tenant_ask(relay, arguments, "DELETE", DOMAIN_PATH(arguments, NULL), NULL,
                      tenant_print_deleted);
}

static const struct command_option key_options[] = {
    { "type", "rsa|ed25519", "the kind of key to make; rsa by default" },
    { "key-file", "FILE", "import this private key instead" },
    { "selector", "NAME", "the key's selector; a new one by default" },
    JSON_OPTION,
    { 0 },
};

const struct command tenant_add_domain_command = {
    .name = "tenant add-domain",
    .operands = "TENANT DOMAIN",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "add a domain, and print the DNS record to publish",
    .options = { OPTIONS({ "verified", NULL, "let it send at once, without proof from DNS" }),
                 key_options, relay_options },
    .with_relay = add_domain,
};

const struct command tenant_records_command = {
    .name = "tenant records",
    .operands = "TENANT DOMAIN",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "print a domain's keys and DNS records",
    .options = { OPTIONS(JSON_OPTION), relay_options },
    .with_relay = records,
};

const struct command tenant_verify_command = {
    .name = "tenant verify",
    .operands = "TENANT DOMAIN",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "look for those records now",
    .details = "The exit status is 1 if one is missing or wrong.\n",
    .options = { OPTIONS(JSON_OPTION), relay_options },
    .with_relay = verify,
};

const struct command tenant_rotate_key_command = {
    .name = "tenant rotate-key",
    .operands = "TENANT DOMAIN",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "add a key that signs once its record is published",
    .options = { OPTIONS({ "active", NULL, "sign with it at once" }), key_options, relay_options },
    .with_relay = rotate_key,
};

const struct command tenant_remove_key_command = {
    .name = "tenant remove-key",
    .operands = "TENANT DOMAIN SELECTOR",
    .min_operands = 3,
    .max_operands = 3,
    .summary = "delete a pending or retired key",
    .options = { OPTIONS(JSON_OPTION), relay_options },
    .with_relay = remove_key,
};

const struct command tenant_remove_domain_command = {
    .name = "tenant remove-domain",
    .operands = "TENANT DOMAIN",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "delete a domain and its keys",
    .options = { OPTIONS(JSON_OPTION), relay_options },
    .with_relay = remove_domain,
};

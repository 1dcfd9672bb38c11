#include "server/auth/receiver_secrets.h"

#include "server/auth/password_file.h"
#include "server/auth/penalties.h"
#include "server/net/server_tls.h"

bool login_enabled(const struct interface_config *interface)
{
    return interface->authentication && interface->auth_methods.count > 0 &&
           !text_list_has(&interface->disabled_commands, SPAN("AUTH"));
}

static bool prepare_logins(const struct interface_config *interface,
                           struct receiver_secrets *secrets, struct buf *errors)
{
    if (!interface->authentication)
        return true;
    secrets->penalties = penalties_new(interface->auth_failure_delay_ms);
    if (interface->password_file == NULL)
        return true;
    struct buf why = { 0 };
    secrets->passwords = password_file_read(interface->password_file, &why);
    if (secrets->passwords == NULL)
        buf_printf(errors, "smtpInterfaces.%s.passwordFile: %s: %s\n", interface->key,
                   interface->password_file, buf_text(&why));
    buf_free(&why);
    return secrets->passwords != NULL;
}

struct receiver_secrets *receiver_secrets_new(const struct config *config, struct buf *errors)
{
    struct receiver_secrets *all = xcalloc(config->interface_count + 1, sizeof *all);
    bool good = true;
    for (size_t i = 0; i < config->interface_count; i++) {
        good &= prepare_logins(&config->interfaces[i], &all[i], errors);
        good &= named_certificates_load(&config->interfaces[i], &all[i].certificates, errors);
    }
    if (good)
        return all;
    receiver_secrets_free(all, config);
    return NULL;
}

void receiver_secrets_free(struct receiver_secrets *all, const struct config *config)
{
    for (size_t i = 0; all != NULL && i < config->interface_count; i++) {
        password_file_free(&all[i].passwords);
        penalties_free(&all[i].penalties);
        named_certificates_free(&all[i].certificates);
    }
    free(all);
}

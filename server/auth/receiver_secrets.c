#include "server/auth/receiver_secrets.h"

#include <errno.h>
#include <string.h>

#include "server/auth/password_file.h"
#include "server/auth/penalties.h"
#include "server/net/server_tls.h"

bool login_enabled(const struct interface_config *interface)
{
    return interface->authentication && interface->auth_methods.count > 0 &&
           !text_list_has(&interface->disabled_commands, SPAN("AUTH"));
}

static bool read_passwords(struct receiver_secrets *secrets,
                           const struct interface_config *interface, struct buf *errors)
{
    if (!interface->authentication || interface->password_file == NULL)
        return true;
    struct buf why = { 0 };
    secrets->passwords = password_file_read(interface->password_file, &why);
    if (secrets->passwords == NULL)
        buf_printf(errors, "smtpInterfaces.%s.passwordFile: %s: %s\n", interface->key,
                   interface->password_file, buf_text(&why));
    buf_free(&why);
    return secrets->passwords != NULL;
}

bool receiver_secrets_load(struct receiver_secrets *secrets,
                           const struct interface_config *interface, struct buf *errors)
{
    *secrets = (struct receiver_secrets){ 0 };
    bool good = read_passwords(secrets, interface, errors);
    return named_certificates_load(interface, &secrets->certificates, errors) && good;
}

bool receiver_secrets_join(struct receiver_secrets *secrets, int penalties_fd, struct buf *errors)
{
    if (penalties_fd < 0 || (secrets->penalties = penalties_join(penalties_fd)) != NULL)
        return true;
    buf_printf(errors, "cannot share the count of failed logins: %s\n", strerror(errno));
    return false;
}

void receiver_secrets_free(struct receiver_secrets *secrets)
{
    password_file_free(&secrets->passwords);
    penalties_free(&secrets->penalties);
    named_certificates_free(&secrets->certificates);
}

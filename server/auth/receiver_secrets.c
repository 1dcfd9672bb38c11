#include "server/auth/receiver_secrets.h"

#include <errno.h>
#include <string.h>

#include "server/auth/penalties.h"
#include "server/net/server_tls.h"

bool login_enabled(const struct interface_config *interface)
{
    return interface->authentication && interface->auth_methods.count > 0 &&
           !text_list_has(&interface->disabled_commands, SPAN("AUTH"));
}

bool receiver_secrets_load(struct receiver_secrets *secrets,
                           const struct interface_config *interface, int penalties_fd,
                           struct buf *errors)
{
    if (penalties_fd >= 0 && (secrets->penalties = penalties_join(penalties_fd)) == NULL) {
        buf_printf(errors, "cannot share the count of failed logins: %s\n", strerror(errno));
        return false;
    }
    return named_certificates_load(interface, &secrets->certificates, errors);
}

bool has_passwords(const struct interface_config *interface)
{
    return interface->authentication && interface->password_file != NULL;
}

bool passwords_load(const struct interface_config *interface, struct password_file **passwords,
                    struct buf *errors)
{
    *passwords = NULL;
    if (!has_passwords(interface))
        return true;
    struct buf why = { 0 };
    *passwords = password_file_read(interface->password_file, &why);
    if (*passwords == NULL)
        buf_printf(errors, "smtpInterfaces.%s.passwordFile: %s: %s\n", interface->key,
                   interface->password_file, buf_text(&why));
    buf_free(&why);
    return *passwords != NULL;
}

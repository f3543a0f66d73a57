"""The options that `try-policy` and `start-state` share."""

import click

cause_option = click.option(
    "--cause",
    "causes",
    multiple=True,
    metavar='"KIND KEY=VALUE..."',
    help='Change a cause, or add one, such as "push size=300 start_s=-1". Repeatable.',
)
without_fault_option = click.option(
    "--without-fault", is_flag=True, help="Leave out the diagnosed cause, or the simulated fault."
)

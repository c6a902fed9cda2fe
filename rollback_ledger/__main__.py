from rollback_ledger.cli import main

main()

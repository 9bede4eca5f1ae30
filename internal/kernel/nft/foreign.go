package nft

// DeleteTable deletes a table of any family. It is for taking over from another program.
func DeleteTable(table TableID) error { return changeOnce(table, (*transaction).dropTable) }

// FlushChain deletes the rules of a chain in a table of any family. It is for taking over from another program.
func FlushChain(table TableID, chain string) error {
	return changeOnce(table, func(tx *transaction) { tx.flushChain(chain) })
}

func changeOnce(table TableID, change func(*transaction)) error {
	w := &Writer{table: table}
	defer w.Close()
	if err := w.open(); err != nil {
		return err
	}
	tx := w.begin()
	change(tx)
	_, err := tx.commit()
	return err
}

package nft

// DeleteTable deletes a table of any family. It is for taking over from another program.
func DeleteTable(table TableID) error { return changeOnce(table, (*Writer).remove) }

// FlushChain deletes the rules of a chain in a table of any family. It is for taking over from another program.
func FlushChain(table TableID, chain string) error {
	return changeOnce(table, func(w *Writer) error {
		tx := w.begin()
		tx.flushChain(chain)
		_, err := tx.commit()
		return err
	})
}

func changeOnce(table TableID, change func(*Writer) error) error {
	w := &Writer{table: table}
	defer w.Close()
	if err := w.open(); err != nil {
		return err
	}
	return change(w)
}

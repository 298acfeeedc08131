# softmlx5: the card model.

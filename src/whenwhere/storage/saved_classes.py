"""The only classes that a model file can name, and where each one lives.

The names on the left and the fields of the classes are the format, so changing one needs a
migration. Modules and class names may change freely.
"""

SAVED = {
    "Blend": "models.auto.scorer:AutoScorer",
    "Network": "models.auto.network:Network",
    "Ranker": "models.auto.ranker:Ranker",
    "Contextual": "models.imgc_gnn.scorer:ImgcGnnScorer",
    "Grid": "models.imgc_gnn.grid:Grid",
    "Head": "models.imgc_gnn.head:Head",
    "Tower": "models.imgc_gnn.tower:Tower",
    "Catalogue": "data.log:Catalogue",
    "Field": "data.attributes:Field",
    "Fingerprint": "data.files:Fingerprint",
    "ItemText": "data.item_text:ItemText",
    "Labels": "data.labels:Labels",
    "Layout": "data.layout:Layout",
    "ItemWeights": "inference.scorers.graph_filters:ItemWeights",
    "Spectral": "inference.scorers.graph_filters:Spectral",
    "Memory": "inference.scorers.pair_networks:Memory",
    "Perceptron": "inference.scorers.pair_networks:Perceptron",
    "OwnCounts": "inference.scorers.counting:OwnCounts",
    "Popularity": "inference.scorers.counting:Popularity",
    "Vectors": "inference.scorers.vectors:Vectors",
    "Quantised": "inference.search.approximate:Quantised",
    "Sparse": "graphs.sparse:Sparse",
    "NextItemWeights": "inference.scorers.next_item:NextItemWeights",
    "SequenceScorer": "models.sequence.scorer:SequenceScorer",
    "SequenceInputs": "models.sequence.inputs:Inputs",
}

<qgis version="3.28.0" styleCategories="Symbology">
  <pipe>
    <rasterrenderer type="paletted" band="1" opacity="1" alphaBand="-1">
      <colorPalette>
        <paletteEntry value="1" label="grassland" color="#90d058" alpha="255" />
        <paletteEntry value="2" label="maize" color="#f8d028" alpha="255" />
        <paletteEntry value="3" label="rapeseed" color="#8850b0" alpha="255" />
        <paletteEntry value="4" label="sugar beet" color="#70d0e0" alpha="255" />
        <paletteEntry value="5" label="winter wheat" color="#c08030" alpha="255" />
        <paletteEntry value="6" label="woodland" color="#106830" alpha="255" />
      </colorPalette>
    </rasterrenderer>
  </pipe>
</qgis>
// A time that is typed into a filter with no zone is meant in the reader's own.

document.addEventListener("formdata", ({ formData }) => {
  if (formData.get("zone") === "" && (formData.get("since") || formData.get("until"))) {
    formData.set("zone", Intl.DateTimeFormat().resolvedOptions().timeZone ?? "");
  }
});
